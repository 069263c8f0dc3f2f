package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/proto/filesearch"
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
			options.Log = a.progress.show
			return mcp.Serve(ctx, c, options, a.stdin, a.stdout)
		}),
	}
	cmd.Flags().StringVar(&options.Scope, "scope", "default", "let it see the workspaces that were made under this `name`")
	cmd.Flags().BoolVar(&options.All, "all", false, "let it use every workspace and snapshot, with whatever they can reach")
	cmd.Flags().StringVar(&most, "max-workspaces", "20", "let it have this `number` of workspaces")
	create.register(cmd.Flags())
	cmd.AddCommand(a.mcpFind())
	return cmd
}

// findLimit is how long a search goes on before it answers with what it has.
const findLimit = time.Minute

// mcpFind is the guest's end of the tools glob and search.
func (a *app) mcpFind() *cobra.Command {
	return &cobra.Command{
		Use:     "find REQUEST",
		Short:   "Search files from inside a workspace, for the tools glob and search",
		Example: `  sbx mcp find '{"glob": "*.go", "limit": 10}'`,
		Hidden:  true,
		Args:    needs(0, "REQUEST"),
		RunE: action(func(ctx context.Context, args []string) error {
			var req filesearch.Request
			if err := json.Unmarshal([]byte(args[0]), &req); err != nil {
				return problem.New(problem.Invalid, "the request cannot be read: %w", err).Next("this command is for `sbx mcp` to run")
			}
			ctx, cancel := context.WithTimeout(ctx, findLimit)
			defer cancel()
			return json.NewEncoder(a.stdout).Encode(filesearch.Search(ctx, req))
		}),
	}
}
