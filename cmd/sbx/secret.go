package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sbx/internal/base/problem"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) secret() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secret",
		Short: "Keep secrets that workspaces can use but not read",
		Long: `Keep values for --secret NAME@HOST. The guest's variable NAME holds a placeholder, and the host
puts the value in its place in the headers of HTTPS requests to HOST.`,
		Example: "  sbx secret set API_TOKEN < token.txt\n  sbx create api --secret API_TOKEN@api.example.com",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.secretSet(), a.secretLs(), a.secretRm())
	return cmd
}

func (a *app) secretSet() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "set NAME",
		Short:   "Store a secret, read from standard input; running workspaces use it at once",
		Example: "  sbx secret set API_TOKEN\n  sbx secret set API_TOKEN < token.txt",
		Args: func(cmd *cobra.Command, args []string) error {
			// The usual complaint would quote the value.
			if len(args) > 1 {
				return problem.New(problem.Invalid, "a value on the command line can be seen by other users").Next("leave it out and type it when asked, or pipe it in")
			}
			return needs(0, "NAME")(cmd, args)
		},
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			if err := secrets.CheckName(args[0]); err != nil {
				return err
			}
			value, err := a.readSecret(ctx, args[0])
			if err != nil {
				return err
			}
			stored, err := c.SetSecret(ctx, args[0], value)
			if err != nil {
				return err
			}
			return a.report(asJSON, stored, []string{stored.Name})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) readSecret(ctx context.Context, name string) (string, error) {
	read := func() ([]byte, error) { return io.ReadAll(io.LimitReader(a.stdin, 1<<20)) }
	fd := int(a.stdin.Fd())
	if saved, err := term.GetState(fd); err == nil {
		fmt.Fprintf(a.stderr, "Value of %s (not shown): ", name)
		defer fmt.Fprintln(a.stderr)
		defer term.Restore(fd, saved) //nolint:errcheck // fails only if the terminal is gone
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
	}
	var value []byte
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return string(value), err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (a *app) secretLs() *cobra.Command {
	return listing(a, "List the stored secrets, without their values", "sbx secret ls", (*client.Client).Secrets, []string{"SECRET", "AGE"}, func(s api.StoredSecret) []string {
		return []string{s.Name, age(s.SetAt)}
	})
}

func (a *app) secretRm() *cobra.Command {
	const short = "Delete stored secrets; requests that need one fail from then on"
	return a.removal("SECRET", short, "sbx secret rm API_TOKEN", func(c *client.Client, ctx context.Context, name string) error {
		if err := secrets.CheckName(name); err != nil {
			return err
		}
		return c.RemoveSecret(ctx, name)
	})
}
