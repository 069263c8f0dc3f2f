package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// direct gives a single host's daemon by its API over TLS, which is what a router is measured against.
func direct(b *testing.B) (*rig.Host, *client.Client) {
	server := rig.New(b, "SBX_API_LISTEN=0.0.0.0:0")
	token, status := server.Sbx("token", "create", "bench"), rig.JSON[api.Daemon](server, "daemon", "status")
	address := "https://127.0.0.1" + status.API[strings.LastIndex(status.API, ":"):]
	pem, err := os.ReadFile(status.APICertificate)
	rig.Must(b, err)
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AppendCertsFromPEM(pem)
	c, err := client.New(client.Options{Host: address, Token: token, TLS: trust})
	rig.Must(b, err)
	return rig.New(b, "SBX_HOST="+address, "SBX_TOKEN="+token, "SBX_CA="+status.APICertificate), c
}

// BenchmarkRouter has a daemon and a router with one node take turns at the same work.
func BenchmarkRouter(b *testing.B) {
	const bulk = 256 << 20
	c := clusterrig.Start(b, clusterrig.Options{Nodes: 1, Routers: 1})
	type side struct {
		*rig.Host
		api  *client.Client
		rows map[string]*rig.Samples
	}
	plain, plainAPI := direct(b)
	sides := []side{{plain, plainAPI, map[string]*rig.Samples{}}, {c.Via(c.Routers[0]), c.ClientAt(c.Routers[0].Address, c.Token), map[string]*rig.Samples{}}}
	var order []string
	take := func(s side, row string, do func()) {
		if s.rows[row] == nil {
			if s.rows[row] = new(rig.Samples); !slices.Contains(order, row) {
				order = append(order, row)
			}
		}
		// What the last step left to do in the background belongs to neither side.
		time.Sleep(300 * time.Millisecond)
		s.rows[row].Time(do)
	}
	ctx := b.Context()
	for _, s := range sides {
		s.Sbx("run", "--", "true")
	}
	for range rig.Rounds(20) {
		for _, s := range sides {
			take(s, "sbx create", func() { s.Sbx("create", "named"); s.Sbx("exec", "named", "--", "true") })
			s.Sbx("rm", "--force", "named")
			take(s, "sbx run", func() { s.Sbx("run", "--", "true") })
			held, release := context.WithCancel(ctx)
			var name string
			take(s, "a throwaway from Go", func() { name = throwaway(b, held, s.api) })
			rig.Must(b, s.api.Remove(ctx, name, api.RemoveRequest{Force: true}))
			release()
		}
	}
	for _, row := range order {
		plain.Report(row+" direct", *sides[0].rows[row], nil)
		plain.Report(row+" routed", *sides[1].rows[row], *sides[0].rows[row])
	}

	order = nil
	data := make([]byte, bulk)
	for _, s := range sides {
		s.Sbx("create", "bulk")
	}
	for range rig.Rounds(5) {
		for _, s := range sides {
			run := func(script string, streams client.Streams) {
				exit, err := s.api.Run(ctx, "bulk", api.ExecRequest{Argv: []string{"sh", "-c", script}}, streams)
				rig.Must(b, err)
				rig.Equal(b, "the exit code", exit.Code, 0)
			}
			take(s, "into a command", func() {
				run(fmt.Sprint("dd bs=1M of=/dev/null 2>&1 | grep ^", bulk), client.Streams{Stdin: bytes.NewReader(data)})
			})
			take(s, "out of a command", func() { run(fmt.Sprint("dd bs=1M if=/dev/zero count=", bulk>>20), client.Streams{Stdout: io.Discard}) })
			take(s, "a file up", func() { rig.Must(b, s.api.WriteFile(ctx, "bulk", "big", bytes.NewReader(data), client.FileOptions{})) })
			take(s, "a file down", func() {
				file, err := s.api.ReadFile(ctx, "bulk", "big", client.FileOptions{})
				rig.Must(b, err)
				defer file.Close()
				n, _ := io.Copy(io.Discard, file)
				rig.Equal(b, "its length", n, bulk)
			})
			run("rm big", client.Streams{})
		}
	}
	for _, row := range order {
		plain.Rate(row+" direct", bulk, *sides[0].rows[row], *sides[0].rows[row])
		plain.Rate(row+" routed", bulk, *sides[1].rows[row], *sides[0].rows[row])
	}
}

func throwaway(b *testing.B, held context.Context, c *client.Client) string {
	lease, err := c.Lease(held)
	rig.Must(b, err)
	w, err := c.Create(held, api.CreateRequest{Lease: lease})
	rig.Must(b, err)
	_, err = c.Run(held, w.Name, api.ExecRequest{Argv: []string{"true"}}, client.Streams{})
	rig.Must(b, err)
	return w.Name
}

// BenchmarkRealGuests counts the creates of four clients through one router, over three nodes that share this machine. It leaves the removals out.
func BenchmarkRealGuests(b *testing.B) {
	c := clusterrig.Start(b, clusterrig.Options{Nodes: 3, Routers: 1})
	h, routed, count := c.Via(c.Routers[0]), c.ClientAt(c.Routers[0].Address, c.Token), rig.Rounds(60)
	h.Sbx("run", "--count", "9", "--parallel", "9", "--", "true")
	for _, kind := range []string{"throwaway", "named"} {
		var creating errgroup.Group
		creating.SetLimit(4)
		held, release := context.WithCancel(b.Context())
		began := time.Now()
		for i := range count {
			creating.Go(func() (err error) {
				var req api.CreateRequest
				if kind == "named" {
					req.Name = fmt.Sprint("named-", i)
				} else if req.Lease, err = routed.Lease(held); err != nil {
					return err
				}
				_, err = routed.Create(held, req)
				return err
			})
		}
		err := creating.Wait()
		took := time.Since(began)
		release()
		rig.Must(b, err)
		h.Figure(kind, float64(count)/took.Minutes(), "creates/min")
		if kind == "named" {
			h.Sbx(append([]string{"rm", "--force"}, strings.Fields(h.Sbx("ls", "-q"))...)...)
		}
		h.Eventually("they are gone", func() bool { return h.States() == "" })
	}
}
