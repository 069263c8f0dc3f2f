package main

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"sbx/internal/base/version"
)

func (a *app) version() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  sbx version --json",
		Args:    needs(0),
		RunE: action(func(context.Context, []string) error {
			build := map[string]string{"version": version.String(), "go": runtime.Version(), "os": runtime.GOOS, "arch": runtime.GOARCH}
			return a.report(asJSON, build, []string{"sbx " + version.String()})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
