package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) fork() *cobra.Command {
	var req api.ForkRequest
	var count string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "fork NAME [CHILD]",
		Short: "Copy a workspace, with its running processes",
		Long: `Copy a workspace, with its running processes, and print the new names. The parent goes on as it was.

With --count the children are CHILD-1 to CHILD-N. Without CHILD they are NAME with the first free numbers.`,
		Example: "  sbx fork api spike\n  sbx fork api try --count 3",
		Args:    needs(1, "NAME"),
	}
	cmd.RunE = a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
		if req.Name, err = optionalName(args, 1); err != nil {
			return err
		}
		if cmd.Flags().Changed("count") {
			if req.Count, err = parseCount(count); err != nil {
				return fmt.Errorf("--count: %w", err)
			}
		}
		children, err := c.Fork(ctx, args[0], req)
		if err != nil {
			return err
		}
		var rows [][]string
		for _, w := range children {
			rows = append(rows, []string{w.Name})
		}
		return a.report(asJSON, children, rows...)
	})
	cmd.Flags().StringVarP(&count, "count", "n", "", "make this `number` of forks from one capture, up to 100")
	cmd.Flags().BoolVar(&req.Branch, "branch", false, "put each fork on a new git branch, named after it")
	cmd.Flags().StringVar(&req.BranchPrefix, "branch-prefix", "", "start the names of those branches with this `text`")
	cmd.Flags().BoolVar(&req.Paused, "paused", false, "leave the forks asleep, taking no memory until they are used")
	a.silenceFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}
