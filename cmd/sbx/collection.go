package main

import (
	"context"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/pkg/client"
)

// listing makes the ls of a kind of thing whose name is the first column.
func listing[T any](a *app, short, example string, list func(*client.Client, context.Context) ([]T, error), heading []string, row func(T) []string) *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   short,
		Example: "  " + example,
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			all, err := list(c, ctx)
			if err != nil {
				return err
			}
			rows := [][]string{heading}
			for _, item := range all {
				rows = append(rows, row(item))
			}
			return a.report(asJSON, all, namesIf(quiet, rows)...)
		}),
	}
	quietFlag(cmd, &quiet)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// removal makes the rm of such a kind.
func (a *app) removal(what, short, example string, remove func(*client.Client, context.Context, string) error) *cobra.Command {
	var ignoreMissing bool
	cmd := &cobra.Command{
		Use:     "rm " + what + "...",
		Short:   short,
		Example: "  " + example,
		Args:    needs(-1, what),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			return a.forEach(ctx, args, func(name string) error {
				if err := remove(c, ctx, name); !ignoreMissing || !failedWith(err, problem.NotFound) {
					return err
				}
				return nil
			})
		}),
	}
	cmd.Flags().BoolVar(&ignoreMissing, "ignore-missing", false, "succeed if there is none of that name")
	return cmd
}
