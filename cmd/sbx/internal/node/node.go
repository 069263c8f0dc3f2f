// Package node makes a host a member of a cluster. It runs the ordinary daemon, and beside it
// a front for routers, a mirror of the tenants and their shared files, and the [keeper].
package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/accounts"
	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/cmd/sbx/internal/shares"
	"sbx/cmd/sbx/internal/tenant"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
)

const format = 1

type node struct {
	Options
	home    layout.Home
	log     *slog.Logger
	cluster *cluster.Cluster
	store   *tenant.Store
	shares  *shares.Keeper
	// accounts is nil without a store.
	accounts *accounts.Shelf
	tenants  *tenants
	daemons  *daemons
	keeper   *keeper.Keeper
	front    *front
}

// Run serves until ctx ends. It then pauses every workspace, and backs the lasting ones up.
func Run(ctx context.Context, options Options, home layout.Home, cache layout.Cache, log *slog.Logger) error {
	if err := options.check(); err != nil {
		return err
	}
	n := &node{Options: options, home: home, log: log, store: tenant.Open(home, cache)}
	peers, err := n.peerTLS()
	if err != nil {
		return err
	}
	if n.cluster, err = cluster.Connect(log); err != nil {
		return err
	}
	held, identity, err := n.claim()
	if err != nil {
		return err
	}
	defer held.Close()
	listener, err := listen("--listen", n.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()

	// All but the front and the keeper's rounds goes on through the shutdown.
	last, end := context.WithCancel(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	defer background.Wait()
	defer end()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if err := n.assemble(ctx, cache, identity); err != nil {
		return err
	}
	if n.ProbeListen != "" {
		probes, err := listen("--probe-listen", n.ProbeListen)
		if err != nil {
			return err
		}
		defer n.serve(probes, n.probes()).Close()
	}
	n.cluster.Watch(last)
	background.Go(func() { n.shares.Run(last) })
	stopDaemon, err := n.startDaemon(last, cache, fail)
	if err != nil {
		return err
	}
	background.Go(func() { n.tenants.follow(last) })
	background.Go(func() { n.daemons.pruneStores(ctx) })
	background.Go(func() { n.keepAccounts(last, identity) })
	server := n.serve(tls.NewListener(listener, peers), n.front.handler())
	defer server.Close()
	// A lease that is still held when its daemon stops keeps its throwaways for the next.
	defer stopDaemon()
	log.Info("serving", "node", n.Name, "address", listener.Addr())

	working, finish := context.WithCancel(last)
	defer finish()
	background.Go(func() {
		<-ctx.Done()
		log.Info("shutting down: pausing and backing up")
		n.keeper.Stopping()
		n.front.close()
		finish()
	})
	err = n.keeper.Run(working, last)
	if cause := context.Cause(ctx); errors.Is(cause, errDaemon) {
		return errors.Join(cause, err)
	}
	return err
}

// claim keeps a second node out of the state directory, and gives that directory's identity.
func (n *node) claim() (held *os.File, identity string, _ error) {
	dir := n.home.Node()
	if err := cmp.Or(tenant.CheckOwn(n.home), n.home.Prepare()); err != nil {
		return nil, "", err
	}
	if err := os.MkdirAll(dir.Mirrors(), 0o700); err != nil {
		return nil, "", err
	}
	held, err := lock.Try(dir.Identity() + ".lock")
	if errors.Is(err, lock.ErrHeld) {
		return nil, "", problem.New(problem.Conflict, "a node is already running in %s", n.home).Next("end it, or give this one another SBX_HOME")
	} else if err != nil {
		return nil, "", err
	}
	var saved struct {
		Name     string `json:"name"`
		Identity string `json:"identity"`
	}
	if err = durable.ReadRecord(dir.Identity(), format, &saved); errors.Is(err, fs.ErrNotExist) {
		saved.Name, saved.Identity = n.Name, n.Name+"/"+rand.Text()
		err = durable.WriteRecord(dir.Identity(), format, saved)
	}
	if err == nil && saved.Name != n.Name {
		// The objects would say that all its workspaces are another node's.
		err = problem.New(problem.Conflict, "%s is the state directory of the node %s", n.home, saved.Name).
			Next("run it with --name %s; to change the name, drain the node first and then delete %s", saved.Name, dir.Identity())
	}
	if err != nil {
		held.Close()
	}
	return held, saved.Identity, err
}

func (n *node) assemble(ctx context.Context, cache layout.Cache, identity string) error {
	settings, err := config.Load()
	if err != nil {
		return err
	}
	if store, _ := settings.Lookup("store"); store == "" {
		n.log.Warn("SBX_STORE is not set, so workspaces are not backed up, and cannot leave this node")
		n.BackupEvery = 0
	} else {
		n.accounts = accounts.In(store)
	}
	n.shares = shares.New(n.cluster, n.Name, n.store, n.log)
	known, err := n.store.Names()
	if err != nil {
		return err
	}
	for _, name := range known {
		if err := n.shares.Open(name); err != nil {
			n.log.Error("a tenant cannot be given its share of the quota", "tenant", name, "error", err)
		}
	}
	n.tenants = newTenants(n)
	n.daemons = &daemons{node: n, metrics: metrics.NewSet(), unpruned: map[string]bool{}}
	n.front = newFront(n)
	n.keeper, err = keeper.New(keeper.Options{
		Name: n.Name, Identity: identity, Cluster: n.cluster, Host: n.daemons, Ledger: keeper.Directory(n.home.Node().Ledger()), Log: n.log,
		Lease: n.Lease, BackupEvery: n.BackupEvery, Report: n.reporter(ctx, cache),
	})
	return err
}

func listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, problem.New(problem.Unavailable, "%s: %w", flag, err).Next("name a free address, such as :7444")
	}
	return listener, nil
}

func (n *node) serve(listener net.Listener, handler http.Handler) *http.Server {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: timeouts.Scale(30 * time.Second), IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(n.log.Handler(), slog.LevelDebug),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			n.log.Error("no longer listening", "address", listener.Addr(), "error", err)
		}
	}()
	return server
}
