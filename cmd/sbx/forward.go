package main

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/sys/portforward"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A forwarding is one local port that is to lead to a workspace's.
type forwarding = api.PortPair

type forwardOptions struct {
	api.ForwardRequest
	background, list, end, asJSON bool
}

func (a *app) forward() *cobra.Command {
	var o forwardOptions
	cmd := &cobra.Command{
		Use:   "forward NAME [LOCAL:]PORT...",
		Short: "Forward local ports to a workspace",
		Long: `Forward local ports to a workspace, until interrupted or in the background. A LOCAL of 0 picks a free port.
With no PORT and no --auto, it forwards the forwardPorts of the devcontainer.json.

Each connection wakes the workspace. With none open, it falls asleep as usual, also under --auto.
Any user of this machine can connect; "sbx url" gives an address that is guarded.`,
		Example: `  sbx forward api 3000 15432:5432
  sbx forward api 0:8080 --json
  sbx forward api --auto --background
  sbx forward --list
  sbx forward api --end`,
		Args: o.check,
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) (err error) {
			switch {
			case o.list:
				return a.listForwards(ctx, c, args, o.asJSON)
			case o.end:
				return a.endForwards(ctx, c, args[0], args[1:], o)
			}
			if o.Ports, err = parseForwardings(args[1:]); err != nil {
				return err
			}
			w, err := c.Get(ctx, args[0])
			if err == nil && len(o.Ports) == 0 && !o.Auto {
				o.Ports, err = askedForwardings(w)
			}
			switch {
			case err != nil:
				return err
			case o.background:
				return a.forwardInBackground(ctx, c, w.Name, o)
			}
			return a.forwardHere(ctx, c, w.Name, o)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&o.Auto, "auto", false, "forward each port for as long as it listens in the workspace")
	flags.BoolVarP(&o.background, "background", "d", false, "leave the forwards to the daemon, until --end or the workspace's removal")
	flags.StringVar(&o.Bind, "bind", "localhost", "listen on this IP `address`")
	flags.BoolVar(&o.list, "list", false, "list the background forwards, to NAME or to all workspaces")
	flags.BoolVar(&o.end, "end", false, "end the background forwards to NAME: all, those of the ports given, or those of --auto")
	jsonFlag(cmd, &o.asJSON)
	return cmd
}

func (o *forwardOptions) check(cmd *cobra.Command, args []string) error {
	begins := o.background || cmd.Flags().Changed("bind")
	switch {
	case o.list && (begins || o.end || o.Auto):
		return errors.New("--list goes with no flag but --json")
	case o.end && begins:
		return errors.New("--end cannot be used with --background or --bind")
	case o.list:
		return needs(1)(cmd, args)
	}
	return needs(-1, "NAME")(cmd, args)
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, problem.New(problem.Invalid, "%q is not a port", text).Next("give a number from 1 to 65535")
	}
	return int(port), nil
}

func parseForwardings(specs []string) ([]forwarding, error) {
	forwardings := make([]forwarding, len(specs))
	for i, spec := range specs {
		local, remote, paired := strings.Cut(spec, ":")
		if !paired {
			remote = local
		}
		var localErr, remoteErr error
		forwardings[i].Port, remoteErr = parsePort(remote)
		if local != "0" && local != "" {
			forwardings[i].LocalPort, localErr = parsePort(local)
		}
		if localErr != nil || remoteErr != nil {
			return nil, problem.New(problem.Invalid, "%q is not a port to forward", spec).Next("write it like 3000 or 8080:80, with ports up to 65535; --bind sets the address")
		}
	}
	return forwardings, nil
}

// reportForwards leaves out the entry that only says that the guest is followed.
func (a *app) reportForwards(asJSON bool, name string, forwards []api.Forward) error {
	list, rows := []api.Forward{}, [][]string{}
	for _, f := range forwards {
		if f.Workspace = name; f.Port != 0 {
			list, rows = append(list, f), append(rows, []string{f.Address, "->", name + ":" + strconv.Itoa(f.Port)})
		}
	}
	return a.report(asJSON, list, rows...)
}

// forwardHere listens in this process, so it also serves a workspace on another machine.
func (a *app) forwardHere(ctx context.Context, c *client.Client, name string, o forwardOptions) error {
	ports := portforward.NewSet(func(local *net.TCPConn, port int) {
		guest, err := c.Dial(ctx, name, port)
		if err == nil {
			streams.Join(local, guest.(streams.Stream))
		} else if ctx.Err() == nil {
			portforward.Refuse(local)
			a.complain(err)
		}
	})
	defer ports.Close()
	forwards, err := ports.Add(o.ForwardRequest)
	if err != nil {
		return err
	}
	if o.Auto {
		return a.followPorts(ctx, c.WithProgress(nil), name, ports, o.asJSON)
	}
	if err := a.reportForwards(o.asJSON, name, forwards); err != nil {
		return err
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// followPorts prints each forward as it begins, or with asJSON all of them at each change.
func (a *app) followPorts(ctx context.Context, c *client.Client, name string, ports *portforward.Set, asJSON bool) error {
	a.say("sbx: forwarding whatever listens in %s, until Ctrl-C", name)
	var shown []api.Forward
	for failing := false; ; {
		err := lookAtPorts(ctx, c, name, ports)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case failedWith(err, problem.NotFound):
			return err
		case err != nil && !failing:
			a.complain(err)
		}
		failing = err != nil
		if now := ports.List(); !slices.Equal(now, shown) {
			if err := a.reportChange(asJSON, name, shown, now); err != nil {
				return err
			}
			shown = now
		}
		select {
		case <-ctx.Done():
		case <-time.After(portforward.Step):
		}
	}
}

func lookAtPorts(ctx context.Context, c *client.Client, name string, ports *portforward.Set) error {
	listeners, err := c.Ports(ctx, name)
	if err != nil {
		return err
	}
	if len(listeners) == 0 {
		if w, err := c.Get(ctx, name); err != nil || w.State != api.Running {
			return err
		}
	}
	ports.Follow(listeners, time.Now())
	return nil
}

func (a *app) reportChange(asJSON bool, name string, before, now []api.Forward) error {
	for _, f := range before {
		if f.Port != 0 && !slices.Contains(now, f) {
			a.say("sbx: %s:%d no longer listens, so %s is closed", name, f.Port, f.Address)
		}
	}
	return a.reportForwards(asJSON, name, slices.DeleteFunc(slices.Clone(now), func(f api.Forward) bool { return !asJSON && slices.Contains(before, f) }))
}
