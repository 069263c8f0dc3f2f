package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/internal/base/units"
	"sbx/pkg/client"
)

func (a *app) prune() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Free disk space: caches, and the disks of removed workspaces",
		Long: `Free disk space, deleting no listed workspace. This drops the booted templates, which the
next create makes again, superseded template builds, what crashes left behind, and the disks of removed
workspaces, which can then no longer be undeleted. Their checkpoints go too; every other snapshot stays.`,
		Example: "  sbx prune",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			pruned, err := c.Prune(ctx)
			if err != nil {
				return err
			}
			return a.report(asJSON, pruned, []string{"Freed " + units.FormatSize(pruned.FreedBytes)})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
