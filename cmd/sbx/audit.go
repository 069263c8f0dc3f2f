package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) audit() *cobra.Command {
	var since string
	var follow, asJSON bool
	cmd := &cobra.Command{
		Use:   "audit NAME",
		Short: "Show what was done in a workspace, and what it reached",
		Long: `Show a workspace's lifecycle, commands, logins, transfers, pushes, uses of secrets and connections.
The log is kept on the host, and stays after the workspace is removed.`,
		Example: "  sbx audit api --since 1h\n  sbx audit api --follow --json",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			from, err := parseSince(since)
			if err != nil {
				return err
			}
			encoder := json.NewEncoder(a.stdout)
			encoder.SetEscapeHTML(false)
			return c.Audit(ctx, args[0], from, follow, func(e api.AuditEvent) error {
				if asJSON {
					return encoder.Encode(e)
				}
				line := fmt.Sprintf("%s  %-8s  %s", e.Time.Local().Format(time.RFC3339), e.Kind, describeEvent(e))
				_, err := fmt.Fprintln(a.stdout, termtext.Line(strings.TrimSpace(line)))
				return err
			})
		}),
	}
	cmd.Flags().StringVar(&since, "since", "", "start at this `time`, date, or duration ago")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing what is added")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print each event as a line of JSON")
	return cmd
}

func parseSince(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, form := range []string{time.RFC3339, time.DateTime, time.DateOnly, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04"} {
		if t, err := time.ParseInLocation(form, strings.TrimSpace(text), time.Local); err == nil {
			return t, nil
		}
	}
	ago, err := units.ParseDuration(strings.TrimSuffix(text, " ago"))
	if err != nil {
		return time.Time{}, problem.New(problem.Invalid, "--since: %q is neither a time nor a duration", text).Next("write it like 10m, 2d, 2026-01-31 or 2026-01-31T09:00:00Z")
	}
	return time.Now().Add(-ago), nil
}

func describeEvent(e api.AuditEvent) string {
	parts := []string{e.Secret, e.Protocol, e.Target, e.Path}
	add := func(present bool, format string, value any) {
		if present {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	if e.ExitCode != nil {
		add(true, "code %d:", *e.ExitCode)
	}
	for _, arg := range e.Argv {
		if arg == "" || strings.ContainsAny(arg, " \"'\\") {
			arg = strconv.Quote(arg)
		}
		parts = append(parts, arg)
	}
	add(len(e.Argv) == 0 && (e.Kind == api.AuditExec || e.Kind == api.AuditExit), "%s", "a shell")
	add(e.User != "", "[as %s]", e.User)
	add(e.Key != "", "[key %s]", e.Key)
	add(e.Address != "", "[%s]", e.Address)
	add(e.Bytes > 0, "[%s]", units.FormatSize(e.Bytes))
	add(e.Count > 1, "[%d times]", e.Count)
	add(e.FormerName != "", "[when named %s]", e.FormerName)
	add(e.Detail != "", "(%s)", e.Detail)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}
