package main

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sbx/internal/base/jobtext"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A processList is what `sbx ps --json` prints.
type processList struct {
	Sessions []api.Process `json:"sessions"`
	Jobs     []api.Process `json:"jobs"`
	Services []api.Service `json:"services"`
}

func (a *app) ps() *cobra.Command {
	var asJSON, quiet bool
	cmd := &cobra.Command{
		Use:   "ps NAME",
		Short: "List a workspace's sessions, background jobs and services",
		Long: `List a workspace's sessions, background jobs and Compose services, those that have ended too.
It wakes a paused workspace. A stopped one has none, and stays stopped.`,
		Example: "  sbx ps api",
		Args:    needs(0, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			all, stopped, err := listJobs(ctx, c, args[0])
			if err != nil {
				return err
			}
			if stopped {
				a.say("sbx: note: %s is stopped, so nothing runs in it", args[0])
			}
			list := processList{Sessions: []api.Process{}, Jobs: []api.Process{}, Services: []api.Service{}}
			if !stopped && !quiet {
				if list.Services, err = c.Services(ctx, args[0]); err != nil {
					return err
				}
			}
			rows := [][]string{{"ID", "KIND", "NAME", "STATE", "AGE", "USER", "COMMAND"}}
			for _, p := range all {
				kind, group := "job", &list.Jobs
				if p.Session != "" {
					kind, group = "session", &list.Sessions
				}
				*group = append(*group, p)
				rows = append(rows, []string{strconv.Itoa(p.ID), kind, p.Session, jobtext.State(p), age(p.StartedAt), p.User, jobtext.Command(p)})
			}
			for _, s := range list.Services {
				rows = append(rows, []string{"", "service", s.Name, strings.TrimSuffix(serviceState(s)+","+string(s.Health), ","), "", "", s.Image})
			}
			return a.report(asJSON, list, namesIf(quiet, rows)...)
		}),
	}
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	jsonFlag(cmd, &asJSON)
	return cmd
}

// listJobs does not boot a workspace only to find that it has none.
func listJobs(ctx context.Context, c *client.Client, name string) (all []api.Process, stopped bool, _ error) {
	w, err := c.Get(ctx, name)
	if err != nil || w.State == api.Stopped {
		return nil, err == nil, err
	}
	all, err = c.Processes(ctx, name)
	return all, false, err
}

// findJob takes an ID or a session's name.
func findJob(ctx context.Context, c *client.Client, name, which string) (api.Process, error) {
	all, stopped, err := listJobs(ctx, c, name)
	if err != nil {
		return api.Process{}, err
	}
	if stopped {
		return api.Process{}, problem.New(problem.NotFound, "%s is stopped, so its jobs and sessions are gone", name).Next("`sbx exec %s -d -- ARGV...` starts a new job", name)
	}
	at := slices.IndexFunc(all, func(p api.Process) bool { return strconv.Itoa(p.ID) == which || p.Session == which && which != "" })
	if at < 0 {
		return api.Process{}, problem.New(problem.NotFound, "%s has no job or session %.40q", name, which).Next("`sbx ps %s` lists them", name)
	}
	return all[at], nil
}

// reportStarted prints the ID of a new job or session. For a program that could not be run, it does as `sbx exec` would.
func (a *app) reportStarted(ctx context.Context, c *client.Client, name string, p api.Process) error {
	if p.PID != 0 || p.Exit == nil {
		return a.report(false, nil, []string{strconv.Itoa(p.ID)})
	}
	said := &termtext.Clip{Head: 1 << 10}
	if process, err := c.Attach(ctx, name, p.ID); err == nil {
		_, _ = process.Wait(client.Streams{Stdout: said, Stderr: said}) // the code tells enough
	}
	a.progress.clear()
	_, _ = a.stderr.WriteString(termtext.Lines(string(said.Start())))
	return exitCode(p.Exit.Code)
}
