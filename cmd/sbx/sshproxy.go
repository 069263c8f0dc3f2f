package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/sshconfig"
	"sbx/internal/sys/streams"
	"sbx/pkg/client"
)

func (a *app) sshProxy() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ssh-proxy HOST",
		Short:   "Join stdin and stdout to a workspace's SSH gateway, as ssh's ProxyCommand",
		Example: "  sbx ssh-proxy sbx-api",
		Hidden:  true,
		Args:    needs(0, "HOST"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			// A HostName option that is meant for all hosts may have added a domain.
			name, _, _ := strings.Cut(strings.TrimPrefix(strings.ToLower(args[0]), sshconfig.Prefix), ".")
			conn, err := c.DialSSH(ctx, name)
			if err != nil {
				return err
			}
			defer conn.Close()
			// From here on Ctrl-C is ssh's to judge: sftp and a master in the background outlive it.
			signal.Ignore(os.Interrupt)
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			go func() {
				_ = streams.Copy(conn, streams.NewPipe(a.stdin))
				_ = conn.(streams.Stream).CloseWrite()
			}()
			_ = streams.Copy(streams.NewPipe(a.stdout), conn) // ssh reports a connection that ends
			return context.Cause(ctx)
		}),
	}
	for _, name := range []string{"home", "cache", "config", "host", "tenant", "ca"} {
		variable := "SBX_" + strings.ToUpper(name)
		cmd.Flags().Func(name, "use this `value` as $"+variable, func(path string) error { return os.Setenv(variable, path) })
	}
	cmd.Flags().Func("token-file", "read $SBX_TOKEN from this `file`", func(path string) error {
		token, err := os.ReadFile(path)
		return cmp.Or(err, os.Setenv("SBX_TOKEN", string(token)))
	})
	// The config has the keys of one tenant, whichever the shell has named since.
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("host") && !cmd.Flags().Changed("tenant") {
			return os.Unsetenv("SBX_TENANT")
		}
		return nil
	}
	return cmd
}
