package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/problem"
	"sbx/internal/sys/streams"
	"sbx/pkg/client"
)

// A forwarding is one local port that leads to a workspace's.
type forwarding struct {
	Address   string `json:"address"`
	LocalPort int    `json:"local_port"`
	Port      int    `json:"port"`
}

func (a *app) forward() *cobra.Command {
	var asJSON bool
	var bind string
	cmd := &cobra.Command{
		Use:   "forward NAME [LOCAL:]PORT...",
		Short: "Forward local ports to a workspace until interrupted",
		Long: `Forward local ports to a workspace until interrupted. A LOCAL of 0 picks a free port.
With no PORT, it forwards the forwardPorts of the devcontainer.json.

Each connection wakes the workspace. With none open, it falls asleep as usual.
Any user of this machine can connect; "sbx url" gives an address that is guarded.`,
		Example: "  sbx forward api 3000 15432:5432\n  sbx forward api 0:8080 --json",
		Args:    needs(-1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			name := args[0]
			forwardings, err := parseForwardings(args[1:])
			if err != nil {
				return err
			}
			w, err := c.Get(ctx, name)
			if err == nil && len(forwardings) == 0 {
				forwardings, err = askedForwardings(w)
			}
			if err != nil {
				return err
			}
			var rows [][]string
			for i := range forwardings {
				f := &forwardings[i]
				listeners, err := f.listen(bind)
				if err != nil {
					return err
				}
				for _, l := range listeners {
					defer l.Close()
					go a.serveForward(ctx, c, l, name, f.Port)
				}
				rows = append(rows, []string{f.Address, "->", name + ":" + strconv.Itoa(f.Port)})
			}
			if err := a.report(asJSON, forwardings, rows...); err != nil {
				return err
			}
			<-ctx.Done()
			return context.Cause(ctx)
		}),
	}
	cmd.Flags().StringVar(&bind, "bind", "localhost", "listen on this IP `address`")
	jsonFlag(cmd, &asJSON)
	return cmd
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

// listen also settles the local port. For localhost it takes both loopback addresses, as clients differ in which they try.
func (f *forwarding) listen(bind string) ([]*net.TCPListener, error) {
	address, err := netip.ParseAddr(strings.Trim(bind, "[]"))
	if bind == "localhost" {
		address, err = netip.AddrFrom4([4]byte{127, 0, 0, 1}), nil
	}
	if err != nil {
		return nil, problem.New(problem.Invalid, "--bind %q is not an IP address", bind).Next("give one like 127.0.0.1 or 0.0.0.0")
	}
	first, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, uint16(f.LocalPort))))
	if err != nil {
		next := "name another local port, as in LOCAL:%d, or 0:%[1]d for any that is free"
		if errors.Is(err, syscall.EADDRNOTAVAIL) {
			next = "give --bind an address of this machine to forward %d"
		}
		return nil, problem.New(problem.Unavailable, "%w", err).Next(next, f.Port)
	}
	f.Address, f.LocalPort = first.Addr().String(), first.Addr().(*net.TCPAddr).Port
	listeners := []*net.TCPListener{first}
	if bind == "localhost" {
		if second, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv6loopback, Port: f.LocalPort}); err == nil {
			listeners = append(listeners, second)
		}
	}
	return listeners, nil
}

func (a *app) serveForward(ctx context.Context, c *client.Client, l *net.TCPListener, name string, port int) {
	for {
		local, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		go func() {
			defer local.Close()
			guest, err := c.Dial(ctx, name, port)
			if err == nil {
				streams.Join(local, guest.(streams.Stream))
			} else if ctx.Err() == nil {
				_ = local.SetLinger(0) // a reset, so that the client does not take it for an empty answer
				a.complain(err)
			}
		}()
	}
}
