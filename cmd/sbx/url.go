package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"sbx/pkg/client"
)

func (a *app) url() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "url NAME PORT",
		Short: "Print a private address for a web server in a workspace",
		Long: `Print an address for a web server in a workspace. Each request wakes the workspace, and WebSockets work.

The token in it keeps other users and web pages out. It lasts as long as the workspace, and works while the daemon runs.

The address is on the loopback of the daemon's machine. Through a router, or with a token that has a scope, it is that of the API, and ends with the token.`,
		Example: `  xdg-open "$(sbx url api 3000)"`,
		Args:    needs(0, "NAME", "PORT"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			port, err := parsePort(args[1])
			if err != nil {
				return err
			}
			preview, err := c.Preview(ctx, args[0], port)
			if err != nil {
				return err
			}
			if a.onServersLoopback(preview.URL) {
				a.say("sbx: note: that is an address on the server's loopback; `sbx forward %s %d` brings the port here", args[0], port)
			}
			return a.report(asJSON, preview, []string{preview.URL})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

// onServersLoopback reports whether an address that the daemon has given is of no use on this machine. The API's own is.
func (a *app) onServersLoopback(address string) bool {
	return a.remote() && !strings.HasPrefix(strings.ToLower(address)+"/", strings.ToLower(strings.TrimRight(a.host, "/"))+"/")
}
