package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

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
A token can do anything to any workspace of yours, or of one tenant, unless it is narrowed. None can name the host's files or ports.`,
		Example: "  sbx token create ci --expires 30d",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	ls := listing(a, "List the tokens", "sbx token ls", (*client.Client).Tokens, []string{"TOKEN", "AGE", "EXPIRES", "TENANT", "SCOPE"}, func(t api.Token) []string {
		return []string{t.Name, age(t.CreatedAt), countdown(t.ExpiresAt), t.Tenant, scopeWords(t.Scope)}
	})
	cmd.AddCommand(a.tokenCreate(), ls, a.removal("TOKEN", "Revoke tokens, ending their calls and sessions", "sbx token rm ci", (*client.Client).RemoveToken))
	return cmd
}

func (a *app) tokenCreate() *cobra.Command {
	var asJSON bool
	var lifetime string
	var scope api.Scope
	cmd := &cobra.Command{
		Use:   "create TOKEN",
		Short: "Make a token, and print its secret this once",
		Example: `  export SBX_TOKEN="$(sbx token create ci)"
  sbx token create board --tenant web --read-only
  sbx token create agent --tenant web --label owner=agent --expires 8h`,
		Args: needs(0, "TOKEN"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			req := api.TokenRequest{Name: args[0], Scope: scope}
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
	cmd.Flags().BoolVar(&scope.ReadOnly, "read-only", false, "let it run no command, wake no workspace and change nothing")
	narrowing(cmd, &scope.Tenant, "tenant", "give it this `tenant`'s workspaces in place of yours")
	narrowing(cmd, &scope.Workspace, "workspace", "hold it to the workspace of this `name`")
	narrowing(cmd, &scope.Label, "label", "hold it to the workspaces with the label `KEY=VALUE`")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// narrowing adds a flag whose loss would widen a token: an unset shell variable must not pass for no limit, nor a second value replace the first.
func narrowing(cmd *cobra.Command, value *string, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) error {
		switch {
		case text == "":
			return errors.New("it is empty")
		case *value != "":
			return errors.New("a token can have only one")
		}
		*value = text
		return nil
	})
}

func scopeWords(s api.Scope) string {
	var words []string
	if s.ReadOnly {
		words = append(words, "read-only")
	}
	if s.Workspace != "" {
		words = append(words, "workspace:"+s.Workspace)
	}
	if s.Label != "" {
		words = append(words, "label:"+s.Label)
	}
	return strings.Join(words, ",")
}
