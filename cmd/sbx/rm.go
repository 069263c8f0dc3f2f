package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) rm() *cobra.Command {
	var req api.RemoveRequest
	var labels selector
	var ignoreMissing bool
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove"},
		Short:   "Delete workspaces, in any state; their forks and snapshots stay",
		Long: `Delete workspaces, in any state. Their forks and snapshots stay, but their checkpoints go when their disk does.

One whose repositories have uncommitted changes, stashes or unpushed commits is refused, as is one for which sbx cannot tell.

The disk is kept for 7 days, or until the host's disk runs low, and "sbx undelete" brings the workspace back.`,
		Example: "  sbx rm try-1 try-2\n  sbx rm --label job=42",
		Args:    labels.namesOrLabels,
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			names, err := labels.names(ctx, c, args)
			if err != nil {
				return err
			}
			return a.forEach(ctx, names, func(name string) error {
				err := c.Remove(ctx, name, req)
				// One that a label picked may have been removed since, which is what was asked for.
				if failedWith(err, problem.NotFound) && (ignoreMissing || len(labels) > 0) {
					return nil
				}
				return err
			})
		}),
	}
	cmd.Flags().BoolVarP(&req.Force, "force", "f", false, "delete it for good, even with uncommitted or unpushed work, or if a newer sbx stored it")
	cmd.Flags().BoolVar(&ignoreMissing, "ignore-missing", false, "succeed if there is no such workspace")
	labels.register(cmd)
	return cmd
}
