package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"sbx/pkg/client"
)

func (a *app) ports() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ports NAME",
		Short:   "List the TCP ports that listen in a workspace, without waking it",
		Example: "  sbx ports api",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			ports, err := c.Ports(ctx, args[0])
			if err != nil {
				return err
			}
			rows := [][]string{{"PORT", "ADDRESS", "PID", "PROCESS"}}
			for _, p := range ports {
				pid := ""
				if p.PID != 0 {
					pid = strconv.Itoa(p.PID)
				}
				rows = append(rows, []string{strconv.Itoa(p.Port), p.Address, pid, p.Process})
			}
			return a.report(asJSON, ports, rows...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}
