package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/internal/doctor"
	"sbx/internal/layout"
)

func (a *app) doctor() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Show what this host can run, and the remedy for what it cannot",
		Long:    "Show what this host can run, and the remedy for what it cannot. The exit code is 1 if create cannot work.",
		Example: "  sbx doctor",
		Args:    needs(0),
		RunE: action(func(ctx context.Context, _ []string) error {
			home, cache, err := findDirs()
			if err != nil {
				return err
			}
			report := doctor.Examine(ctx, home, cache)
			var rows [][]string
			for _, check := range report.Checks {
				rows = append(rows, []string{string(check.Status), check.Name, check.Detail})
				if check.Remedy != "" {
					rows = append(rows, []string{" ", " ", "remedy: " + check.Remedy})
				}
			}
			if err := a.report(asJSON, report, rows...); err != nil || report.OK {
				return err
			}
			return exitCode(codeFailure)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func findDirs() (layout.Home, layout.Cache, error) {
	home, err := layout.FindHome()
	if err != nil {
		return "", "", err
	}
	cache, err := layout.FindCache()
	return home, cache, err
}
