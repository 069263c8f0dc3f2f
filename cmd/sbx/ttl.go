package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) ttl() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ttl NAME",
		Short: "Show or change when a workspace sleeps, expires and takes checkpoints",
		Long: `Show or change when a workspace sleeps, expires and takes checkpoints. It is not woken, and what you leave out stays as it is.

A TTL counts from now and fires once. After that, only resume or start wakes the workspace.
An expiry that deletes it keeps a snapshot for 7 days.`,
		Example: "  sbx ttl api\n  sbx ttl api --ttl 8h --on-expire stop\n  sbx ttl api --extend 1h\n  sbx ttl api --idle off --checkpoint-every 10m",
		Args:    needs(0, "NAME"),
	}
	cmd.RunE = a.request(func(ctx context.Context, c *client.Client, args []string) error {
		req, err := timersRequest(cmd.Flags())
		if err != nil {
			return err
		}
		var w api.Workspace
		if req == (api.TimersRequest{}) {
			w, err = c.Get(ctx, args[0])
		} else {
			w, err = c.SetTimers(ctx, args[0], req)
		}
		if err != nil {
			return err
		}
		return a.report(asJSON, w, timerRows(w)...)
	})
	timerFlags(cmd.Flags(), "", "", "")
	cmd.Flags().String("extend", "", "put the expiry off by this `duration`")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// timerFlags takes the notes on the defaults, which only a new workspace has.
func timerFlags(flags *pflag.FlagSet, idle, off, onExpire string) {
	flags.SortFlags = false
	flags.String("idle", "", "pause it once it has been idle for this `duration`, or off"+idle)
	flags.String("ttl", "", "let it expire after this `duration`, or off"+off)
	flags.String("on-expire", "", "the `action` when it expires: pause, stop, delete or discard"+onExpire)
	flags.String("checkpoint-every", "", "keep a snapshot of its files each `duration` in which they change, or off"+off)
	flags.String("offload-after", "", "move it to the store once it has slept for this `duration`, or off"+off)
}

func isTimer(key string) bool {
	return slices.Contains([]string{"idle", "ttl", "on-expire", "checkpoint-every", "offload-after"}, key)
}

func timersRequest(flags *pflag.FlagSet) (req api.TimersRequest, err error) {
	flags.Visit(func(flag *pflag.Flag) {
		var bad error
		if isTimer(flag.Name) {
			bad = applyTimer(&req.Timers, flag.Name, flag.Value.String())
		} else if flag.Name == "extend" {
			if req.ExtendMS, bad = parseMilliseconds(flag.Value.String()); bad == nil && req.ExtendMS == 0 {
				bad = problem.New(problem.Invalid, "a TTL cannot be extended by %q", flag.Value).Next("write it like 1h, or remove the TTL with --ttl off")
			}
		}
		if bad != nil {
			err = fmt.Errorf("--%s: %w", flag.Name, bad)
		}
	})
	return req, err
}

func applyTimer(req *api.Timers, key, value string) error {
	if key == "on-expire" {
		if req.OnExpire = strings.ToLower(strings.TrimSpace(value)); req.OnExpire == "" {
			return problem.New(problem.Invalid, "the action on expiry is empty").Next("choose pause, stop or delete")
		}
		return timers.Check(*req)
	}
	ms, err := parseMilliseconds(value)
	if err != nil {
		return err
	}
	switch key {
	case "idle":
		req.IdleMS = &ms
	case "ttl":
		req.TTLMS = &ms
	case "offload-after":
		req.OffloadAfterMS = &ms
	default:
		req.CheckpointEveryMS = &ms
	}
	return timers.Check(*req)
}

// parseMilliseconds rounds up, so that a tiny duration is not taken for off.
func parseMilliseconds(text string) (int64, error) {
	d, err := units.ParseDuration(text)
	return (d + time.Millisecond - 1).Milliseconds(), err
}

// timerRows describes a workspace's timers for people.
func timerRows(w api.Workspace) [][]string {
	idle, expiry := "off", "never"
	if w.IdleMS > 0 {
		idle = units.FormatDuration(time.Duration(w.IdleMS) * time.Millisecond)
	}
	if w.Activity != nil && w.Activity.Sessions > 0 {
		idle += ", in use"
	} else if w.IdlePauseAt != nil {
		idle += ", pauses in " + countdown(w.IdlePauseAt)
	}
	if w.ExpiresAt != nil {
		expiry = fmt.Sprintf("in %s, at %s", countdown(w.ExpiresAt), w.ExpiresAt.Local().Format(time.RFC3339))
	} else if w.ExpiredAt != nil {
		expiry = "expired at " + w.ExpiredAt.Local().Format(time.RFC3339)
	}
	rows := [][]string{{"idle", idle}, {"expires", expiry}, {"on-expire", w.OnExpire}}
	if w.CheckpointEveryMS > 0 {
		rows = append(rows, []string{"checkpoints", "every " + units.FormatDuration(time.Duration(w.CheckpointEveryMS)*time.Millisecond)})
	}
	if w.OffloadAfterMS > 0 {
		rows = append(rows, []string{"offload", "after " + units.FormatDuration(time.Duration(w.OffloadAfterMS)*time.Millisecond) + " asleep"})
	}
	if w.Held {
		rows = append(rows, []string{"held", "until `sbx resume " + w.Name + "`"})
	}
	return rows
}

func countdown(to *time.Time) string {
	if to == nil {
		return ""
	}
	return units.FormatDuration(max(time.Until(*to).Round(time.Second), 0))
}
