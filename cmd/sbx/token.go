package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/config"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) token() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Let programs use the API over TCP",
		Long: `Let programs use the API over TCP, where the setting api-listen has the daemon listen.
A token can do anything to any workspace, but cannot name the host's files or ports.`,
		Example: "  sbx token create ci --expires 30d",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	ls := listing(a, "List the tokens", "sbx token ls", (*client.Client).Tokens, []string{"TOKEN", "AGE", "EXPIRES"}, func(t api.Token) []string {
		return []string{t.Name, age(t.CreatedAt), countdown(t.ExpiresAt)}
	})
	cmd.AddCommand(a.tokenCreate(), ls, a.removal("TOKEN", "Revoke tokens, ending their calls and sessions", "sbx token rm ci", (*client.Client).RemoveToken))
	return cmd
}

func (a *app) tokenCreate() *cobra.Command {
	var asJSON bool
	var lifetime string
	cmd := &cobra.Command{
		Use:     "create TOKEN",
		Short:   "Make a token, and print its secret this once",
		Example: `  export SBX_TOKEN="$(sbx token create ci)"`,
		Args:    needs(0, "TOKEN"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			req := api.TokenRequest{Name: args[0]}
			if req.LifetimeMS, err = parseMilliseconds(lifetime); err != nil {
				return fmt.Errorf("--expires: %w", err)
			}
			token, err := c.CreateToken(ctx, req)
			if err != nil {
				return err
			}
			if d, err := c.Daemon(ctx); err == nil && d.API != "" {
				a.say("the API is at %s", d.API)
			} else if err == nil {
				a.say("sbx: note: the daemon does not listen on TCP: %s", cmp.Or(d.Problem, "set "+config.APIListen+", and run `sbx daemon stop`"))
			}
			return a.report(asJSON, token, []string{token.Secret})
		}),
	}
	cmd.Flags().StringVar(&lifetime, "expires", "off", "let it last for this `duration`")
	jsonFlag(cmd, &asJSON)
	return cmd
}
