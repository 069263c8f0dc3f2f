package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/pkg/client"
)

func (a *app) ls() *cobra.Command {
	var asJSON, quiet bool
	var labels selector
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the workspaces",
		Example: "  sbx ls\n  sbx ls --json",
		Args:    cobra.MatchAll(needs(0), labels.check),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := labels.list(ctx, c)
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "STATE", "ISOLATION", "AGE", "REF", "REPO"}}
			for _, w := range list {
				rows = append(rows, []string{w.Name, string(w.State), w.Isolation, age(w.CreatedAt), w.Head(), w.Repo})
			}
			return a.report(asJSON, list, namesIf(quiet, withWhere(rows, list))...)
		}),
	}
	labels.register(cmd)
	quietFlag(cmd, &quiet)
	jsonFlag(cmd, &asJSON)
	return cmd
}

func quietFlag(cmd *cobra.Command, quiet *bool) {
	cmd.Flags().BoolVarP(quiet, "quiet", "q", false, "print only the names")
}

// namesIf cuts a table down to its first column, without the header.
func namesIf(quiet bool, rows [][]string) [][]string {
	if !quiet {
		return rows
	}
	for i := range rows {
		rows[i] = rows[i][:1]
	}
	return rows[1:]
}
