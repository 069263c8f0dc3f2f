package node

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

// followEvery paces retries, and the look at what a deleted tenant still has. Changes of objects are followed at once.
const followEvery = 2 * time.Second

// tenants gives each Tenant object a state directory. A directory whose object has vanished stays as it is.
type tenants struct {
	*node
	changed chan struct{}

	mu      sync.Mutex
	mirrors map[string]*mirror
	// kept is the Tenants of the node's report.
	kept map[string]string
}

// A mirror is how far one tenant, or the operator, has been followed.
type mirror struct {
	// turn is held while its directory is changed.
	turn chan struct{}
	// ready says that it has had its quota and its keys, by this process or an earlier one.
	ready atomic.Bool
	// followed and failure belong to follow.
	followed, failure string
}

func newTenants(n *node) *tenants {
	t := &tenants{node: n, changed: make(chan struct{}, 1), mirrors: map[string]*mirror{}}
	stir := func() {
		select {
		case t.changed <- struct{}{}:
		default:
		}
	}
	n.cluster.Tenants.OnChange(func(string, *cluster.Tenant) { stir() })
	n.cluster.Secrets.OnChange(func(string, *cluster.Secret) { stir() })
	return t
}

func (t *tenants) mirrorOf(name string) *mirror {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mirrors[name] == nil {
		t.mirrors[name] = &mirror{turn: make(chan struct{}, 1)}
		_, unknown := os.Stat(t.home.Node().Mirror(cluster.SecretName(name)))
		_, missing := os.Stat(string(t.store.Home(name)))
		t.mirrors[name].ready.Store(unknown == nil && missing == nil)
	}
	return t.mirrors[name]
}

func (t *tenants) isReady(name string) bool { return t.mirrorOf(name).ready.Load() }

func (m *mirror) take(ctx context.Context) (release func(), _ error) {
	select {
	case m.turn <- struct{}{}:
		return func() { <-m.turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// open returns once a tenant's daemon may be used. Only a tenant that is new to the node needs the API server for that.
func (t *tenants) open(ctx context.Context, name string) error {
	if o := t.cluster.Tenants.Get(name); o != nil && removing(o) {
		return noTenant(name)
	}
	if t.isReady(name) {
		return nil
	}
	return t.sync(ctx, name)
}

func removing(o *cluster.Tenant) bool {
	return o.DeletionTimestamp != nil && o.Annotations[cluster.RemovingAnnotation] != ""
}

func noTenant(name string) error {
	return problem.New(problem.NotFound, "there is no tenant named %.80q", name).Next("`sbx tenant ls` lists them")
}

// sync fetches what it mirrors, so that a watch that lags cannot undo what a router has just had it do.
func (t *tenants) sync(ctx context.Context, name string) error {
	m := t.mirrorOf(name)
	release, err := m.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	var unfollowed error
	if name != "" {
		o, err := t.cluster.Tenants.Fetch(ctx, name)
		if problem.Is(err, problem.NotFound) || err == nil && removing(o) {
			return noTenant(name)
		} else if err != nil {
			return err
		}
		quota, err := o.Spec.Quota()
		if err == nil {
			err = t.store.Put(name, quota)
		}
		if err == nil {
			err = t.shares.Open(name)
		}
		// One that is here already keeps its last quota, and still gets its files.
		if unfollowed = err; err != nil && !m.ready.Load() {
			return fmt.Errorf("the tenant %s: %w", name, err)
		}
	}
	if err := t.mirrorFiles(ctx, name); err != nil {
		return err
	}
	m.ready.Store(true)
	return unfollowed
}

func (t *tenants) follow(ctx context.Context) {
	if t.cluster.AwaitSync(ctx) != nil {
		return
	}
	for ctx.Err() == nil {
		kept := map[string]string{}
		t.followOne(ctx, "", "")
		for _, o := range t.cluster.Tenants.List() {
			if !removing(o) {
				t.followOne(ctx, o.Name, fmt.Sprint(o.UID, o.Generation))
			}
			if o.DeletionTimestamp != nil {
				kept[string(o.UID)] = t.seeOut(ctx, o)
			}
		}
		t.mu.Lock()
		if !maps.Equal(kept, t.kept) {
			t.kept = kept
			t.keeper.Renew()
		}
		t.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-t.changed:
		case <-time.After(followEvery):
		}
	}
}

func (t *tenants) followOne(ctx context.Context, name, version string) {
	m := t.mirrorOf(name)
	if secret := t.cluster.Secrets.Get(cluster.SecretName(name)); secret != nil {
		version += " " + secret.ResourceVersion
	}
	if version += "."; m.followed == version {
		return
	}
	err := t.sync(ctx, name)
	if err == nil || problem.Is(err, problem.Invalid) {
		m.followed = version
	}
	if failure := fmt.Sprint(err); failure != m.failure {
		if m.failure = failure; err != nil && ctx.Err() == nil {
			t.log.Warn("a tenant or its shared files could not be mirrored", "tenant", name, "error", err)
		}
	}
}

func (t *tenants) deleted() map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.kept
}

// seeOut words what the node has of a deleted tenant, after removing that if it is told to.
func (t *tenants) seeOut(ctx context.Context, o *cluster.Tenant) string {
	work := t.store.CheckIdle(o.Name)
	if removing(o) && !problem.Is(work, problem.NotFound) && (work == nil || cluster.Forced(o)) {
		if err := t.remove(ctx, o); err != nil {
			t.log.Warn("could not remove a tenant", "tenant", o.Name, "error", err)
		}
		work = t.store.CheckIdle(o.Name)
	}
	switch {
	case problem.Is(work, problem.NotFound):
		return ""
	case work == nil:
		return cluster.NothingKept
	}
	return strings.TrimPrefix(work.Error(), "the tenant "+o.Name+" has ")
}

func (t *tenants) remove(ctx context.Context, o *cluster.Tenant) error {
	m := t.mirrorOf(o.Name)
	release, err := m.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	// Only its own daemon reaches its store, so that comes first. With S3 away the rest goes all the same.
	if _, unused := os.Stat(t.store.Home(o.Name).DaemonLock()); unused == nil && t.BackupEvery != 0 {
		brief, cancel := timeouts.Within(ctx, 30*time.Second)
		defer cancel()
		for t.keeper.Owes(o.Name) && brief.Err() == nil {
			time.Sleep(50 * time.Millisecond)
		}
		if cluster.Forced(o) {
			err = t.daemons.emptyStore(brief, o.Name)
		}
		if err == nil {
			err = t.daemons.prune(brief, o.Name)
		}
		if err != nil {
			t.log.Warn("a removed tenant leaves files in the store", "tenant", o.Name, "error", err)
		}
	}
	if err := t.store.Remove(ctx, o.Name, cluster.Forced(o)); err != nil {
		return err
	}
	t.shares.Close(o.Name)
	m.ready.Store(false)
	return os.RemoveAll(t.home.Node().Mirror(cluster.SecretName(o.Name)))
}
