package main

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// These are the uses of `sbx forward` that concern the daemon's forwards.

func (a *app) forwardInBackground(ctx context.Context, c *client.Client, name string, o forwardOptions) error {
	if a.remote() {
		return problem.New(problem.Invalid, "--background would open the ports on the server, where the daemon is").
			Next("leave it out to bring them to this machine, or run the command on the server")
	}
	forwards, err := c.AddForwards(ctx, name, o.ForwardRequest)
	if err != nil {
		return err
	}
	if o.Auto {
		a.say("sbx: ports are forwarded as they begin to listen in %s; `sbx forward --list` shows them", name)
	}
	return a.reportForwards(o.asJSON, name, forwards)
}

func (a *app) listForwards(ctx context.Context, c *client.Client, names []string, asJSON bool) error {
	forwards, err := c.Forwards(ctx)
	if err == nil && len(names) > 0 {
		forwards = slices.DeleteFunc(forwards, func(f api.Forward) bool { return f.Workspace != names[0] })
		_, err = c.Get(ctx, names[0])
	}
	if err != nil {
		return err
	}
	rows := [][]string{{"WORKSPACE", "PORT", "ADDRESS", "KIND", "STATE"}}
	for _, f := range forwards {
		port, kind, state := strconv.Itoa(f.Port), "fixed", "listening"
		if f.Auto {
			kind = "auto"
		}
		if f.Port == 0 {
			port, state = "", "waiting for a port"
		} else if f.Problem != "" {
			state = f.Problem
		}
		rows = append(rows, []string{f.Workspace, port, f.Address, kind, state})
	}
	return a.report(asJSON, forwards, rows...)
}

func (a *app) endForwards(ctx context.Context, c *client.Client, name string, specs []string, o forwardOptions) error {
	ports, err := parseForwardings(specs)
	if err != nil {
		return err
	}
	for i, spec := range specs {
		// Here a number alone is the port at either end.
		if !strings.Contains(spec, ":") {
			ports[i].LocalPort = 0
		}
	}
	ended, err := c.EndForwards(ctx, name, api.EndForwardsRequest{Ports: ports, Auto: o.Auto})
	if err != nil {
		return err
	}
	if len(ended) == 0 {
		a.say("sbx: %s has no background forward to end", name)
	}
	return a.reportForwards(o.asJSON, name, ended)
}
