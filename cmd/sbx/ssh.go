package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) ssh() *cobra.Command {
	var req api.ExecRequest
	var tty bool
	cmd := &cobra.Command{
		Use:     "ssh NAME [-- COMMAND]",
		Aliases: []string{"shell"},
		Short:   "Open a shell in a workspace, waking it if need be",
		Long: `Open a login shell in a workspace, waking it if need be. What you start in the background goes on after you leave.
For a shell that you can come back to, use ` + "`sbx attach`" + `.
With COMMAND, the shell runs that instead, as with ssh.`,
		Example:     "  sbx ssh api\n  sbx ssh api -- 'ls *.go | wc -l'",
		Annotations: map[string]string{passesCodes: "yes"},
		Args:        needs(-1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) > 1 {
				req.Argv = []string{"/bin/sh", "-c", `exec "${SHELL:-/bin/sh}" -c "$0"`, strings.Join(args[1:], " ")}
			}
			return a.attach(ctx, c, args[0], req, tty || len(args) == 1 && term.IsTerminal(int(a.stdin.Fd())))
		}),
	}
	cmd.Flags().StringVarP(&req.User, "user", "u", "", "log in as this `user` instead of the template's")
	cmd.Flags().BoolVarP(&tty, "tty", "t", false, "use a terminal even with a COMMAND, or with input from a pipe")
	return cmd
}
