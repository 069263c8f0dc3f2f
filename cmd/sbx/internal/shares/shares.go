// Package shares makes a tenant's quota hold across the nodes of a cluster.
//
// Each node has a share of the quota, written in the Tenant's status under its resource version,
// and its daemon for that tenant uses no more. Within its share a node asks nobody, so most
// creates never touch the API server. Shares grow in steps, and shrink when they lie unused
// or another node is short.
package shares

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/client"
)

// settleEvery is how often a node gives back what it has not needed since the last time.
const settleEvery = 30 * time.Second

// Tenants are the tenants' state directories on this node.
type Tenants interface {
	Home(name string) layout.Home
	Client(name string) (*client.Client, error)
	// CheckIdle gives nil for a tenant that has nothing here.
	CheckIdle(name string) error
}

// A Keeper has one node's shares.
type Keeper struct {
	cluster *cluster.Cluster
	node    string
	tenants Tenants
	log     *slog.Logger

	mu     sync.Mutex
	shares map[string]*share
}

// New follows the tenants of c, and does nothing for one until [Keeper.Open].
func New(c *cluster.Cluster, node string, tenants Tenants, log *slog.Logger) *Keeper {
	k := &Keeper{cluster: c, node: node, tenants: tenants, log: log, shares: map[string]*share{}}
	c.Tenants.OnChange(func(name string, _ *cluster.Tenant) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if s := k.shares[name]; s != nil {
			signal(s.changed)
			signal(s.review)
		}
	})
	return k
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Run returns when ctx has ended. The sockets' files stay, so a daemon that outlives its node admits nothing.
func (k *Keeper) Run(ctx context.Context) {
	<-ctx.Done()
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.shares {
		s.close()
	}
	clear(k.shares)
}

// Open has a tenant's daemon ask this node from now on. It comes before that daemon's first request, and may be repeated.
func (k *Keeper) Open(tenant string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	home := k.tenants.Home(tenant)
	if s := k.shares[tenant]; s != nil {
		if _, err := os.Lstat(home.ShareSocket()); err == nil {
			return nil
		}
		s.close() // It was a namesake's.
		delete(k.shares, tenant)
	}
	listener, err := listen(home)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &share{Keeper: k, tenant: tenant, changed: make(chan struct{}, 1), review: make(chan struct{}, 1), close: func() {
		cancel()
		listener.Close()
	}}
	k.shares[tenant] = s
	go s.serve(ctx, listener)
	go s.keepSettled(ctx)
	return nil
}

// Close is for a tenant that has been removed from the node.
func (k *Keeper) Close(tenant string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s := k.shares[tenant]; s != nil {
		s.close()
		delete(k.shares, tenant)
	}
}

// listen gives the socket to the tenant's own user.
func listen(home layout.Home) (*net.UnixListener, error) {
	info, err := os.Stat(string(home))
	if err != nil {
		return nil, err
	}
	listener, err := unixsock.Listen(home.ShareSocket())
	if err != nil {
		return nil, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	if err := os.Lchown(home.ShareSocket(), int(owner.Uid), int(owner.Gid)); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

// serve takes one request at a time, so each is decided on what the last has left.
func (s *share) serve(ctx context.Context, listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // Out of descriptors, most likely.
			continue
		}
		quota.Answer(conn, func(req quota.Request) error { return s.decide(ctx, req) })
	}
}

// keepSettled has the daemon say what it uses. Only the daemon knows what it has admitted and not yet made.
func (s *share) keepSettled(ctx context.Context) {
	tick := time.NewTicker(settleEvery)
	defer tick.Stop()
	var generation int64
	for due, failing := true, false; ; {
		if t := s.cluster.Tenants.Get(s.tenant); t != nil && t.DeletionTimestamp == nil {
			mine, has := t.Status.Shares[s.node]
			recalled := has && mine.Answered < t.Status.Recall
			// The others took this node for lost, and must learn that it still has workspaces.
			dropped := !has && s.holds.Load()
			if due = due || recalled || dropped || generation != t.Generation; due {
				err := s.askDaemon(ctx, t)
				if err != nil && !failing && ctx.Err() == nil {
					s.log.Warn("could not settle a share of a quota", "tenant", s.tenant, "error", err)
				}
				due, failing, generation = err != nil, err != nil, t.Generation
			}
		}
		var retry <-chan time.Time
		if failing {
			retry = time.After(2 * time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.review:
		case <-retry:
		case <-tick.C:
			due = true
		}
	}
}

func (s *share) askDaemon(ctx context.Context, t *cluster.Tenant) error {
	if _, has := t.Status.Shares[s.node]; !has && (!isLimited(t) || s.tenants.CheckIdle(s.tenant) == nil) {
		return nil
	}
	c, err := s.tenants.Client(s.tenant)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := timeouts.Within(ctx, time.Minute)
	defer cancel()
	return c.SettleQuota(ctx)
}
