package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/envvar"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) exec() *cobra.Command {
	var (
		req     = api.ExecRequest{Env: map[string]string{}}
		env     []string
		timeout string
		tty     bool
		asJob   bool
	)
	cmd := &cobra.Command{
		Use:   "exec NAME [flags] -- ARGV...",
		Short: "Run a command in a workspace, waking it if need be",
		Long: `Run a command in a workspace, waking it if need be. No shell is involved: the arguments arrive as they are.

The exit code is the command's own, 128+N for a signal, 124 for a time-out, 125 for a failure of sbx,
126 for a program that cannot be run, and 127 for one that is not found.

With -d it starts a background job and prints its ID, for ` + "`sbx ps`, `sbx logs --job` and `sbx kill`.",
		Example: `  sbx exec api -- git log -1
  sbx exec api --user root --timeout 10m -- sh -c 'make && make install'
  sbx exec api -d -- npm run dev`,
		Annotations: map[string]string{passesCodes: "yes"},
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if dash := cmd.ArgsLenAtDash(); dash == 0 || dash > 1 {
				return errors.New("the workspace's name goes before --, and the whole command after it")
			}
			for _, entry := range env {
				envvar.Set(req.Env, entry)
			}
			if req.TimeoutMS, err = parseTimeout(timeout); err != nil {
				return err
			}
			return needs(-1, "NAME", "the command")(cmd, args)
		},
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			req.Argv = args[1:]
			if asJob {
				return a.startJob(ctx, c, args[0], req, tty)
			}
			return a.attach(ctx, c, args[0], req, tty)
		}),
	}
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; a command's own flags go after --", err)
	})
	flags := cmd.Flags()
	flags.StringVarP(&req.User, "user", "u", "", "run as this `user` instead of the template's")
	flags.StringVarP(&req.Workdir, "workdir", "w", "", "start in this `directory` instead of the checkout")
	flags.StringArrayVarP(&env, "env", "e", nil, "set `NAME=VALUE`; a bare NAME takes the value here")
	flags.StringVar(&req.Service, "service", "", "run it in this Compose `service`, as that one's user and with its variables")
	flags.StringVar(&timeout, "timeout", "off", "end the command after this `duration`")
	flags.BoolVarP(&tty, "tty", "t", false, "give the command a terminal")
	flags.BoolVarP(&asJob, "detach", "d", false, "run it as a background job, and print the job's ID")
	return cmd
}

func (a *app) startJob(ctx context.Context, c *client.Client, name string, req api.ExecRequest, tty bool) error {
	if tty {
		a.askForTerminal(&req)
	}
	p, err := c.StartProcess(ctx, name, api.ProcessRequest{ExecRequest: req})
	if err != nil {
		return err
	}
	return a.reportStarted(ctx, c, name, p)
}

// parseTimeout gives milliseconds, rounding up, since 0 would mean no limit.
func parseTimeout(text string) (int64, error) {
	limit, err := units.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("--timeout: %w", err)
	}
	return (limit + time.Millisecond - 1).Milliseconds(), nil
}

func (a *app) shellCommands() []*cobra.Command {
	return []*cobra.Command{a.exec(), a.ssh(), a.attachCommand(), a.ps(), a.logs(), a.kill(), a.desktop(), a.screenshot()}
}
