package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) rm() *cobra.Command {
	var req api.RemoveRequest
	cmd := &cobra.Command{
		Use:     "rm NAME...",
		Aliases: []string{"remove"},
		Short:   "Delete workspaces, in any state; their forks and snapshots stay",
		Long: `Delete workspaces, in any state. Their forks and snapshots stay.

One whose repositories have uncommitted changes, stashes or unpushed commits is refused, as is one for which sbx cannot tell.`,
		Example: "  sbx rm try-1 try-2",
		Args:    needs(-1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			return a.forEach(ctx, args, func(name string) error { return c.Remove(ctx, name, req) })
		}),
	}
	cmd.Flags().BoolVarP(&req.Force, "force", "f", false, "delete it even with uncommitted or unpushed work, or if a newer sbx stored it")
	return cmd
}
