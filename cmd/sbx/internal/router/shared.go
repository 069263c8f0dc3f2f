package router

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
)

// refreshEvery keeps strangers with wrong tokens from loading the API server.
const refreshEvery = 20 * time.Millisecond

// shared mirrors each tenant's shared files in a directory.
type shared struct {
	cluster *cluster.Cluster
	dir     string
	log     *slog.Logger
	wake    chan struct{}

	mu        sync.Mutex
	dirty     map[string]bool // by the name of a Secret
	rounds    map[string]*round
	listeners []func(tenant string)

	writing sync.Mutex
	have    map[string]*cluster.Secret // by its name
}

// A round is a fetch that has not begun, and so will see all that was written before it was joined.
type round struct{ done chan struct{} }

func newShared(c *cluster.Cluster, home layout.Home, log *slog.Logger) *shared {
	s := &shared{
		cluster: c, dir: filepath.Join(home.Router(), "shared"), log: log, wake: make(chan struct{}, 1),
		dirty: map[string]bool{}, rounds: map[string]*round{}, have: map[string]*cluster.Secret{},
	}
	c.Secrets.OnChange(func(name string, _ *cluster.Secret) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.dirty[name] = true
		nudge(s.wake)
	})
	return s
}

func nudge(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (s *shared) home(tenant string) layout.Home {
	return layout.Home(filepath.Join(s.dir, cluster.SecretName(tenant)))
}

// onChange has changed called after a tenant's mirror has changed. It must not block.
func (s *shared) onChange(changed func(tenant string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, changed)
}

func (s *shared) follow(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
			s.catchUp()
		}
	}
}

// catchUp brings the mirror to the watched copies.
func (s *shared) catchUp() {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	dirty := s.dirty
	s.dirty = map[string]bool{}
	s.mu.Unlock()
	for name := range dirty {
		if err := s.write(name, s.cluster.Secrets.Get(name)); err != nil {
			s.log.Error("could not mirror the shared files", "secret", name, "error", err)
			s.mu.Lock()
			s.dirty[name] = true
			s.mu.Unlock()
			time.AfterFunc(time.Second, func() { nudge(s.wake) })
		}
	}
}

func (s *shared) take(secret *cluster.Secret) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.write(secret.Name, secret)
}

// write never goes back, as it would when the watch brings what a fetch has overtaken.
func (s *shared) write(name string, now *cluster.Secret) (err error) {
	before := s.have[name]
	switch {
	case now == nil && before == nil, now != nil && name != cluster.SecretName(now.Tenant()):
		return nil
	case now == nil:
		now, err = before, os.RemoveAll(string(s.home(before.Tenant())))
		delete(s.have, name)
	case before != nil && before.UID == now.UID && !newer(now.ResourceVersion, before.ResourceVersion):
		return nil
	default:
		if err = now.Mirror(s.home(now.Tenant())); err == nil {
			s.have[name] = now
		}
	}
	s.mu.Lock()
	listeners := s.listeners
	s.mu.Unlock()
	for _, changed := range listeners {
		changed(now.Tenant())
	}
	return err
}

func newer(version, than string) bool {
	a, errA := strconv.ParseUint(version, 10, 64)
	b, errB := strconv.ParseUint(than, 10, 64)
	return errA != nil || errB != nil || a > b
}

// refresh makes a tenant's mirror show what any router has written, if the API server answers.
func (s *shared) refresh(ctx context.Context, tenant string) {
	s.mu.Lock()
	next := s.rounds[tenant]
	if next == nil {
		next = &round{make(chan struct{})}
		s.rounds[tenant] = next
		time.AfterFunc(refreshEvery, func() { s.fetch(tenant, next) })
	}
	s.mu.Unlock()
	select {
	case <-next.done:
	case <-ctx.Done():
	}
}

func (s *shared) fetch(tenant string, r *round) {
	defer close(r.done)
	s.mu.Lock()
	delete(s.rounds, tenant)
	s.mu.Unlock()
	ctx, cancel := timeouts.Within(context.Background(), fetchLimit)
	defer cancel()
	if secret, err := s.cluster.Secrets.Fetch(ctx, cluster.SecretName(tenant)); err == nil {
		_ = s.take(secret) // the watch tries again, and logs it
	}
}

// edit changes a tenant's shared files, and this router's mirror of them.
func (s *shared) edit(ctx context.Context, tenant string, edit func(layout.Home) error) error {
	secret, err := s.cluster.EditShared(ctx, tenant, edit)
	switch {
	case apierrors.IsInvalid(err) || apierrors.IsRequestEntityTooLargeError(err):
		return problem.New(problem.NoRoom, "a tenant's tokens, keys and stored secrets may take 1 MiB together").Next("remove some that are no longer needed")
	case err != nil || secret.ResourceVersion == "":
		return err
	}
	return s.take(secret)
}

// Shared gives a directory with a tenant's shared files, which is kept up to date. It is only for reading.
func (r *Router) Shared(tenant string) layout.Home { return r.shared.home(tenant) }

// EditShared changes a tenant's shared files. When it returns, this router and the nodes that answer have the change.
func (r *Router) EditShared(ctx context.Context, tenant string, edit func(layout.Home) error) error {
	if err := r.shared.edit(ctx, tenant, edit); err != nil {
		return err
	}
	r.syncNodes(ctx, tenant)
	return nil
}

func (r *Router) syncNodes(ctx context.Context, tenant string) {
	var who principal.Principal
	who.Tenant = tenant
	_, missing, _ := answered(ctx, fanOut(r, func(node string) (none, error) { return ask[none](ctx, r, node, post(who, cluster.SyncPath, none{})) }))
	if len(missing) > 0 {
		progress.Notice(ctx, "there is no answer from %s, where the change holds only later", nodeList(missing))
	}
}
