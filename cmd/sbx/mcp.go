package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"sbx/pkg/client"
	"sbx/pkg/mcp"
)

func (a *app) mcp() *cobra.Command {
	var create createOptions
	var options mcp.Options
	var most string
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Give a coding agent workspaces as its tools, over MCP on stdio",
		Long: `Give a coding agent workspaces as its tools, over the Model Context Protocol on stdio.

The flags of create describe each workspace that it makes, except that --push is none unless you give it. The agent
sees only those, and cannot name the host's paths, ports or secrets, or loosen the egress policy.`,
		Example: "  sbx mcp\n  sbx mcp --repo . --push 'agent/*' --allow example.com:443 --scope api",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			if options.MaxWorkspaces, err = parseCount(most); err != nil {
				return fmt.Errorf("--max-workspaces: %w", err)
			}
			if options.Workspace, err = create.request(); err != nil {
				return err
			}
			options.Workspace.Git.Push = cmp.Or(options.Workspace.Git.Push, "none")
			if err := a.carry(ctx, c, &options.Workspace); err != nil {
				return err
			}
			return mcp.Serve(ctx, c, options, a.stdin, a.stdout)
		}),
	}
	cmd.Flags().StringVar(&options.Scope, "scope", "default", "let it see the workspaces that were made under this `name`")
	cmd.Flags().BoolVar(&options.All, "all", false, "let it use every workspace and snapshot, with whatever they can reach")
	cmd.Flags().StringVar(&most, "max-workspaces", "20", "let it have this `number` of workspaces")
	create.register(cmd.Flags())
	return cmd
}
