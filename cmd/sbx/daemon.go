package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) daemon() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "daemon",
		Short: "Look after the daemon, which any command starts when it needs it",
		Long: `Look after the daemon, which any command starts when it needs it. Workspaces and their sessions outlive it.

It keeps the environment of the command that started it. Stop it after you change a proxy or certificate setting.`,
		Example: "  sbx daemon status",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.daemonRun(), a.daemonStatus(), a.daemonStop(), a.daemonRelay())
	return cmd
}

func (a *app) daemonRun() *cobra.Command {
	var onDemand bool
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Run the daemon in the foreground",
		Example: "  sbx daemon run",
		Args:    needs(0),
		RunE:    action(func(ctx context.Context, _ []string) error { return runDaemon(ctx, onDemand) }),
	}
	cmd.Flags().BoolVar(&onDemand, "on-demand", false, "succeed if another daemon wins the race to start")
	cmd.Flags().Lookup("on-demand").Hidden = true
	return cmd
}

func (a *app) daemonStatus() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Describe the daemon; the exit code is 1 if there is none",
		Example: "  sbx daemon status --json",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			type status struct {
				Running bool `json:"running"`
				*api.Daemon
			}
			d, err := c.Daemon(ctx)
			if errors.Is(err, client.ErrNoDaemon) {
				return errors.Join(a.report(asJSON, status{}, []string{"not running"}), exitCode(codeFailure))
			}
			if err != nil {
				return err
			}
			return a.report(asJSON, status{true, &d}, slices.DeleteFunc([][]string{
				{"pid", strconv.Itoa(d.PID)}, {"version", d.Version}, {"up", age(d.StartedAt)}, {"state", d.Home}, {"cache", d.Cache},
				{"api", d.API}, {"certificate", d.APICertificate}, {"e2b", d.E2B}, {"problem", d.Problem},
			}, func(row []string) bool { return row[1] == "" || row[1] == "0" })...)
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) daemonStop() *cobra.Command {
	var pause bool
	cmd := &cobra.Command{
		Use:     "stop",
		Short:   "Stop the daemon, leaving the workspaces running",
		Example: "  sbx daemon stop\n  sbx daemon stop --pause",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			var outcome error
			if c = c.AsTenant(""); pause {
				outcome = a.pauseEveryones(ctx, c)
			}
			if _, err := c.Daemon(ctx); err == nil {
				if forwards, _ := c.Forwards(ctx); len(forwards) > 0 {
					a.say("sbx: note: the background forwards take no new connections until a command starts the next daemon")
				}
			}
			return cmp.Or(c.StopDaemon(ctx), outcome)
		}),
	}
	cmd.Flags().BoolVar(&pause, "pause", false, "first sync and then pause every workspace, the tenants' too, as before a shutdown")
	return cmd
}

// pauseEveryones is pauseAll for the operator and each tenant, side by side.
func (a *app) pauseEveryones(ctx context.Context, c *client.Client) error {
	var pausing errgroup.Group
	pausing.Go(func() error { return a.pauseAll(ctx, c) })
	tenants, err := c.Tenants(ctx)
	if failedWith(err, problem.NotFound) || failedWith(err, problem.Forbidden) {
		err = nil // an older daemon has none, and a token has none
	}
	for _, t := range tenants {
		if t.Used.Workspaces > 0 || t.Problem != "" {
			pausing.Go(func() error { return a.pauseAll(ctx, c.AsTenant(t.Name)) })
		}
	}
	return cmp.Or(pausing.Wait(), err)
}

// pauseAll works on several at once, since a shutdown does not wait for long.
func (a *app) pauseAll(ctx context.Context, c *client.Client) error {
	// Files come first: the time may run out while memory is being saved. One guest that
	// does not answer must not hold up the rest for long. Each pause syncs again, and reports a failure.
	syncing, cancel := timeouts.Within(ctx, 4*time.Second)
	_ = c.SyncAll(syncing)
	cancel()
	all, err := c.List(ctx)
	if err != nil {
		return err
	}
	var pausing errgroup.Group
	pausing.SetLimit(8)
	for _, w := range all {
		if w.State != api.Running && w.State != api.Creating {
			continue
		}
		pausing.Go(func() error {
			if _, err := c.Pause(ctx, w.Name); err != nil && !failedWith(err, problem.NotFound) {
				a.complain(err)
				return exitCode(codeFailure)
			}
			return nil
		})
	}
	return pausing.Wait()
}
