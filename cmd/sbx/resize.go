package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) resize() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "resize NAME",
		Short: "Change a workspace's CPUs, memory or disk, keeping its files",
		Long: `Change a workspace's CPUs, memory or disk from its next boot on, keeping its files.
One that is running or paused gets the new size after sbx stop and sbx start. A disk can only grow.`,
		Example: "  sbx resize api --memory 8G --disk 50G\n  sbx stop api && sbx start api",
		Args:    needs(0, "NAME"),
	}
	cmd.RunE = a.request(func(ctx context.Context, c *client.Client, args []string) error {
		var req api.CreateRequest
		for _, key := range []string{"cpus", "memory", "disk"} {
			if err := readSetting(cmd.Flags(), key, noSettings, func(value string) error { return applySetting(&req, key, value) }); err != nil {
				return err
			}
		}
		w, err := c.Resize(ctx, args[0], api.Size{CPUs: req.CPUs, MemoryBytes: req.MemoryBytes, DiskBytes: req.DiskBytes})
		if err != nil {
			return err
		}
		size := api.Size{CPUs: w.CPUs, MemoryBytes: w.MemoryBytes, DiskBytes: w.DiskBytes}
		if w.NextSize != nil {
			size = *w.NextSize
		}
		return a.report(asJSON, w, []string{"cpus", strconv.Itoa(size.CPUs)}, []string{"memory", units.FormatSize(size.MemoryBytes)}, []string{"disk", units.FormatSize(size.DiskBytes)})
	})
	cmd.Flags().SortFlags = false
	cmd.Flags().String("cpus", "", "the `number` of CPUs")
	cmd.Flags().String("memory", "", "the `size` of its memory")
	cmd.Flags().String("disk", "", "the `size` of its disk")
	jsonFlag(cmd, &asJSON)
	return cmd
}
