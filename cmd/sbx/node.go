package main

import (
	"cmp"
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) node() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "node",
		Short:   "Look after the machines of a cluster",
		Example: "  sbx node ls\n  sbx node drain worker-3",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	heading := []string{"NODE", "STATE", "WORKSPACES", "RUNNING", "CPUS", "MEMORY FREE", "DISK FREE", "HEARD", "VERSION"}
	ls := listing(a, "List the nodes", "sbx node ls", (*client.Client).Nodes, heading, func(n api.Node) []string {
		switch {
		case n.Draining && n.State == "ready":
			n.State = "draining"
		case n.Draining:
			n.State += ",draining"
		}
		return []string{
			n.Name, n.State, strconv.Itoa(n.Workspaces), strconv.Itoa(n.Running), strconv.Itoa(n.CPUs),
			units.FormatSize(n.FreeMemoryBytes), units.FormatSize(n.FreeDiskBytes), age(n.HeardAt), n.Version,
		}
	})
	cmd.AddCommand(ls, a.nodeDrain(), a.nodeRun())
	return cmd
}

func (a *app) nodeDrain() *cobra.Command {
	var undo, asJSON bool
	cmd := &cobra.Command{
		Use:   "drain NODE",
		Short: "Move the workspaces off a node, with their processes",
		Long: `Move the workspaces off a node, with their processes, and place no more there. The command waits, and then lists what is
still only on that node. It fails if a workspace could not move. The drain goes on without it, until --undo.`,
		Example: "  sbx node drain worker-3\n  sbx node drain worker-3 --undo",
		Args:    needs(0, "NODE"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if !undo {
				return a.drain(ctx, c, args[0], asJSON)
			}
			if err := c.Undrain(ctx, args[0]); err != nil {
				return err
			}
			a.say("%s takes workspaces again", args[0])
			return nil
		}),
	}
	cmd.Flags().BoolVar(&undo, "undo", false, "let the node take workspaces again")
	jsonFlag(cmd, &asJSON)
	cmd.MarkFlagsMutuallyExclusive("undo", "json")
	return cmd
}

func (a *app) drain(ctx context.Context, c *client.Client, node string, asJSON bool) error {
	drained, err := c.Drain(ctx, node)
	if err != nil {
		if ctx.Err() != nil {
			a.say("sbx: note: the drain goes on; `sbx node drain %s --undo` calls it off", node)
		}
		return err
	}
	a.say("workspaces moved off %s: %d", node, drained.Moved)
	var rows [][]string
	for _, left := range drained.Left {
		if rows == nil {
			rows = [][]string{{"LEFT", "KIND", "TENANT", "REASON"}}
		}
		if rows = append(rows, []string{left.Name, left.Kind, cmp.Or(left.Tenant, "-"), left.Reason}); left.Kind == "workspace" {
			err = problem.New(problem.Conflict, "some workspaces are still on %s", node).Next("the node keeps trying; run this again to wait for it")
		}
	}
	return cmp.Or(a.report(asJSON, drained, rows...), err)
}
