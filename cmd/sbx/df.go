package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"sbx/internal/base/units"
	"sbx/pkg/client"
)

func (a *app) df() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "df",
		Short: "Show what takes up the host's disk",
		Long: `Show what takes up the host's disk. OWN is what removing an item would free. SHARED is what it
needs that something else needs too. A base is a booted template, which create restores.
A removed workspace is kept for undelete, and prune deletes it.`,
		Example: "  sbx df",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			usage, err := c.Usage(ctx)
			if err != nil {
				return err
			}
			size := units.FormatSize
			rows := [][]string{{"KIND", "NAME", "OWN", "SHARED"}}
			for _, item := range usage.Items {
				rows = append(rows, []string{item.Kind, item.Name, size(item.OwnBytes), size(item.SharedBytes)})
			}
			total := fmt.Sprintf("In all: %s of state and %s more in the cache", size(usage.StateBytes), size(usage.CacheBytes))
			if usage.FreeBytes > 0 { // a tenant is not told
				total += ", with " + size(usage.FreeBytes) + " free"
			}
			return a.report(asJSON, usage, append(rows, nil, []string{total})...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
