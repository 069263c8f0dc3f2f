package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) undelete() *cobra.Command {
	var req api.UndeleteRequest
	var list, asJSON bool
	cmd := &cobra.Command{
		Use:   "undelete [REMOVED]",
		Short: "Bring back a workspace that was removed without --force",
		Long: `Bring back a workspace that was removed without --force: stopped, with its files and its settings.

REMOVED is its name, which means the last that had that name, or an ID from --list.`,
		Example: "  sbx undelete --list\n  sbx undelete api\n  sbx undelete api --as api-old",
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case list && (len(args) > 0 || req.As != ""):
				return problem.New(problem.Invalid, "--list takes no name and no --as").Next("leave out --list to bring a workspace back")
			case !list && len(args) == 0:
				return problem.New(problem.Invalid, "the name of the removed workspace is missing").Next("`sbx undelete --list` shows what is kept")
			}
			return needs(1)(cmd, args)
		},
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if list {
				return a.listRemoved(ctx, c, asJSON)
			}
			w, err := c.Undelete(ctx, args[0], req)
			if err != nil {
				return err
			}
			a.say("%s is back, and %s", w.Name, w.State)
			return a.report(asJSON, w, []string{w.Name})
		}),
	}
	cmd.Flags().BoolVar(&list, "list", false, "show what is kept, oldest first")
	cmd.Flags().StringVar(&req.As, "as", "", "give it this `name`, as when its own is in use again")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) listRemoved(ctx context.Context, c *client.Client, asJSON bool) error {
	all, err := c.Removed(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{{"NAME", "ID", "REMOVED", "LEFT", "REPO", "PROBLEM"}}
	for _, w := range all {
		rows = append(rows, []string{w.Name, w.ID, age(w.RemovedAt), units.FormatDuration(max(time.Until(w.ExpiresAt), time.Second)), w.Repo, w.Problem})
	}
	return a.report(asJSON, all, rows...)
}
