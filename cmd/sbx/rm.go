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
		Example: "  sbx rm try-1 try-2",
		Args:    needs(-1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			return a.forEach(ctx, args, func(name string) error { return c.Remove(ctx, name, req) })
		}),
	}
	cmd.Flags().BoolVarP(&req.Force, "force", "f", false, "delete even a workspace that a newer sbx stored")
	return cmd
}
