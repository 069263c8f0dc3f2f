package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

func (a *app) manual() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "manual DIR",
		Short:   "Write a man page for each command, for packagers",
		Example: "  sbx manual /usr/local/share/man/man1",
		Hidden:  true,
		Args:    needs(0, "DIR"),
	}
	cmd.RunE = action(func(_ context.Context, args []string) error {
		if err := os.MkdirAll(args[0], 0o755); err != nil {
			return err
		}
		cmd.Root().DisableAutoGenTag = true
		return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "sbx", Manual: "sbx manual"}, args[0])
	})
	return cmd
}
