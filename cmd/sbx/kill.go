package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/pkg/client"
)

// numberedSignals are those whose numbers are the same on every system.
var numberedSignals = map[string]string{"1": "HUP", "2": "INT", "3": "QUIT", "6": "ABRT", "9": "KILL", "14": "ALRM", "15": "TERM"}

func (a *app) kill() *cobra.Command {
	var signal string
	cmd := &cobra.Command{
		Use:   "kill NAME ID...",
		Short: "End background jobs or sessions",
		Long: `End background jobs or sessions with all that they started, and wait for that. ID may be a session's name.
They get SIGTERM, a session SIGHUP too, and what is left after 10 seconds gets SIGKILL.`,
		Example: "  sbx kill api 3\n  sbx kill api 3 --signal HUP",
		Args:    needs(-1, "NAME", "ID"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			name := args[0]
			if signal = strings.TrimPrefix(strings.ToUpper(signal), "SIG"); numberedSignals[signal] != "" {
				signal = numberedSignals[signal]
			}
			return a.forEach(ctx, args[1:], func(which string) error {
				p, err := findJob(ctx, c, name, which)
				switch {
				case err != nil:
				case signal == "":
					_, err = c.KillProcess(ctx, name, p.ID)
				case p.Exit != nil:
					err = problem.New(problem.Conflict, "job %d has ended, with code %d", p.ID, p.Exit.Code).Next("`sbx logs %s --job %d` shows its output", name, p.ID)
				default:
					err = c.SignalProcess(ctx, name, p.ID, signal)
				}
				return err
			})
		}),
	}
	cmd.Flags().StringVarP(&signal, "signal", "s", "", "only send this `signal` to the process group, and do not wait")
	return cmd
}
