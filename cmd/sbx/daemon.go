package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"sbx/internal/daemon"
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
	cmd.AddCommand(a.daemonRun(), a.daemonStatus(), a.daemonStop())
	return cmd
}

func (a *app) daemonRun() *cobra.Command {
	var onDemand bool
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Run the daemon in the foreground",
		Example: "  sbx daemon run",
		Args:    needs(0),
		RunE: action(func(ctx context.Context, _ []string) error {
			home, cache, err := findDirs()
			if err != nil {
				return err
			}
			if onDemand {
				daemon.DropInheritedFiles()
			}
			if err := daemon.Run(ctx, home, cache); !onDemand || !errors.Is(err, daemon.ErrRunning) {
				return err
			}
			return nil
		}),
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
			return a.report(asJSON, status{true, &d},
				[]string{"pid", strconv.Itoa(d.PID)}, []string{"version", d.Version}, []string{"up", age(d.StartedAt)},
				[]string{"state", d.Home}, []string{"cache", d.Cache})
		}),
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) daemonStop() *cobra.Command {
	return &cobra.Command{
		Use:     "stop",
		Short:   "Stop the daemon, leaving the workspaces running",
		Example: "  sbx daemon stop",
		Args:    needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			return c.StopDaemon(ctx)
		}),
	}
}
