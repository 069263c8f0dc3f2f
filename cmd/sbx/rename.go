package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) rename() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "rename NAME NEW",
		Short: "Give a workspace another name, keeping its processes",
		Long: `Give a workspace another name and host name, and print it. Its processes, grants, volumes,
timers, snapshots, background forwards and audit log stay with it.

One that runs is paused and resumed for that, so its open connections end.`,
		Example: "  sbx rename try-2 api",
		Args:    needs(0, "NAME", "NEW"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			w, err := c.Rename(ctx, args[0], api.RenameRequest{Name: args[1]})
			if err != nil {
				return err
			}
			return a.report(asJSON, w, []string{w.Name})
		}),
	}
	a.silenceFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}
