package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbx/gitsync"
	"sbx/pkg/client"
)

func (a *app) diff() *cobra.Command {
	var which string
	var stat, asJSON bool
	cmd := &cobra.Command{
		Use:     "diff A B",
		Short:   "Compare the checkouts of two workspaces, uncommitted changes included",
		Example: "  sbx diff try-1 try-2\n  sbx diff api try-1 --stat",
		Args:    needs(0, "the first workspace to compare", "the second workspace to compare"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			var sides []gitsync.Side
			for _, name := range args {
				w, err := c.Get(ctx, name)
				if err != nil {
					return err
				}
				dir, err := gitsync.Choose(w, which)
				if err != nil {
					return err
				}
				sides = append(sides, gitsync.Side{Guest: guestOf(c, name), Workspace: name, Dir: dir})
			}
			d, err := gitsync.Compare(ctx, sides[0], sides[1])
			if err != nil {
				return err
			}
			defer d.Close()
			a.progress.clear()
			switch {
			case asJSON:
				return a.report(true, d.Changes)
			case term.IsTerminal(int(a.stdout.Fd())):
				screen := &harmless{to: a.stdout}
				return errors.Join(d.Write(ctx, screen, stat), screen.Close())
			}
			return d.Write(ctx, a.stdout, stat)
		}),
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "print only how much each file differs")
	whichRepoFlag(cmd, &which)
	jsonFlag(cmd, &asJSON)
	return cmd
}
