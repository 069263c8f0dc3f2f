package main

import (
	"context"
	"os"
	"os/exec"
	"os/signal"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"sbx/pkg/api"
	"sbx/pkg/client"
	"sbx/pkg/tui"
)

// tui is what bare `sbx` does.
func (a *app) tui(cmd *cobra.Command, args []string) error {
	if !term.IsTerminal(int(a.stdin.Fd())) || !term.IsTerminal(int(a.stdout.Fd())) || os.Getenv("TERM") == "dumb" {
		return cmd.Help()
	}
	return action(func(ctx context.Context, _ []string) error {
		options, err := clientOptions()
		if err != nil {
			return err
		}
		c, err := client.New(options)
		if err != nil {
			return err
		}
		defer c.Close()
		// ssh may have to ask for a password, which it cannot once the view has the terminal.
		if _, err := c.Gateway(ctx); err != nil && options.Host != "" {
			return err
		}
		// The view takes the signals, so that Ctrl-C while a shell opens ends only that.
		signal.Stop(a.signals)
		return tui.Run(ctx, tui.Options{
			Client: c,
			Shell:  func(name string) *exec.Cmd { return exec.Command(options.Program, "ssh", name) },
			Attach: func(name, session string) *exec.Cmd { return exec.Command(options.Program, "attach", name, session) },
			Request: func(repo, ref, snapshot string) (api.CreateRequest, error) {
				req, err := standingRequest(repo, ref, snapshot)
				if err == nil && options.Host+options.Tenant != "" {
					err = carry(ctx, c, &req)
				}
				return req, err
			},
		})
	})(cmd, args)
}

// standingRequest is what `sbx create` would ask for with these flags alone.
func standingRequest(repo, ref, snapshot string) (api.CreateRequest, error) {
	var options createOptions
	flags := pflag.NewFlagSet("create", pflag.ContinueOnError)
	options.register(flags)
	for name, value := range map[string]string{"repo": repo, "ref": ref, "from": snapshot} {
		if value == "" {
			continue
		}
		if err := flags.Set(name, value); err != nil {
			return api.CreateRequest{}, err
		}
	}
	return options.request()
}
