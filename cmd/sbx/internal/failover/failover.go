// Package failover is the loop that each router runs over the objects. It says where a workspace is to be
// that has no node, a draining one or a lost one, and it sees deleted tenants out. The nodes do the rest.
//
// There is no leader. Each write names the version that it saw, so of two routers one wins and the other looks again.
package failover

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
)

const (
	passEvery = 500 * time.Millisecond
	passGap   = 100 * time.Millisecond
	// absentLimit is how long a node may have no lease at all, as while etcd is being filled again.
	absentLimit = time.Minute
)

// Options are what the loop works with.
type Options struct {
	Cluster *cluster.Cluster
	Log     *slog.Logger
	// Place chooses one of the candidates, which are live and not draining. There is at least one.
	Place func(context.Context, *cluster.Workspace, []cluster.Node) (string, error)
	// Stored counts a tenant's snapshots in the store.
	Stored func(ctx context.Context, tenant string) (int, error)
}

type loop struct {
	Options
	began time.Time

	mu sync.Mutex
	// absent is since when each node that has a workspace has had no lease.
	absent map[string]time.Time
	// stored has, by a deleted tenant's name, what last kept it in the store.
	stored map[string]storedWork
}

// A view is what one pass knows.
type view struct {
	nodes      map[string]cluster.Node
	candidates []cluster.Node
	objects    []*cluster.Workspace

	mu sync.Mutex
	// marks has, for each lost node, the one attempt of this pass to mark its lease.
	marks map[string]*attempt
}

type attempt struct {
	done chan struct{}
	err  error
}

// Run works until ctx ends. The cluster is being watched.
func Run(ctx context.Context, options Options) {
	if options.Cluster.AwaitSync(ctx) != nil {
		return
	}
	l := &loop{Options: options, began: time.Now(), absent: map[string]time.Time{}, stored: map[string]storedWork{}}
	unplaced := make(chan struct{}, 1)
	l.Cluster.Workspaces.OnChange(func(_ string, now *cluster.Workspace) {
		if now != nil && now.Node() == "" {
			select {
			case unplaced <- struct{}{}:
			default:
			}
		}
	})
	for failing := false; ctx.Err() == nil; {
		err := l.pass(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			l.Log.Warn("failover is held up, and tries again", "error", err)
		}
		failing = err != nil
		time.Sleep(passGap)
		select {
		case <-ctx.Done():
		case <-unplaced:
		case <-time.After(passEvery - passGap):
		}
	}
}

func (l *loop) pass(ctx context.Context) error {
	v := &view{nodes: map[string]cluster.Node{}, objects: l.Cluster.Workspaces.List(), marks: map[string]*attempt{}}
	l.mu.Lock()
	for _, n := range l.Cluster.Nodes() {
		delete(l.absent, n.Name)
		if v.nodes[n.Name] = n; n.Live && !n.Draining {
			v.candidates = append(v.candidates, n)
		}
	}
	l.mu.Unlock()
	// An API server that is away ends the pass. Any other failure is one object's.
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(8)
	do := func(name string, step func() error) {
		work.Go(func() error {
			err := context.Cause(ctx)
			if err == nil {
				err = step()
			}
			if err == nil || problem.Is(err, problem.Conflict) || problem.Is(err, problem.NotFound) {
				return nil
			} else if problem.Is(err, problem.Unavailable) || ctx.Err() != nil {
				return err
			}
			l.Log.Warn("an object could not be changed", "name", name, "error", err)
			return nil
		})
	}
	for _, o := range v.objects {
		if holder := v.nodes[o.Holder()]; !holder.Live || holder.Draining || o.Spec.NodeName != holder.Name {
			do(o.Name, func() error { return l.tend(ctx, v, *o) })
		}
	}
	for _, t := range l.Cluster.Tenants.List() {
		do(t.Name, func() error { return l.tendTenant(ctx, v, *t) })
	}
	return work.Wait()
}

// lost is slow to say so of a node that this process has not had the time to hear.
func (l *loop) lost(v *view, name string) bool {
	if n, known := v.nodes[name]; known {
		return n.Lost && time.Since(l.began) > 2*n.Lasts
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(v.candidates) == 0 || l.absent[name].IsZero() {
		l.absent[name] = time.Now()
	}
	return time.Since(l.absent[name]) > absentLimit
}

// mark tells a lost node, for when it is back, that what it has may have been taken. The write
// also shows that the node is silent by the API server's account, and not only by this router's watch.
func (l *loop) mark(ctx context.Context, v *view, name string) error {
	v.mu.Lock()
	mark, begun := v.marks[name]
	if !begun {
		mark = &attempt{done: make(chan struct{})}
		v.marks[name] = mark
	}
	v.mu.Unlock()
	if !begun {
		mark.err = l.markLease(ctx, name)
		close(mark.done)
	}
	<-mark.done
	return mark.err
}

func (l *loop) markLease(ctx context.Context, name string) error {
	watched := l.Cluster.Leases.Get(name)
	node, _ := l.Cluster.Node(name)
	_, err := l.Cluster.Leases.Edit(ctx, name, func(lease *cluster.Lease) error {
		if watched == nil || !node.Lost || !lease.Spec.RenewTime.Equal(&watched.Spec.RenewTime) {
			return problem.New(problem.Conflict, "the node %s is back", name)
		}
		since := lease.Spec.RenewTime.UTC().Format(time.RFC3339Nano)
		if lease.Annotations[cluster.LostAnnotation] == since {
			return cluster.ErrUnchanged
		}
		l.Log.Warn("a node is lost", "node", name, "since", since)
		cluster.Annotate(lease, cluster.LostAnnotation, since)
		return nil
	})
	if problem.Is(err, problem.NotFound) {
		return nil
	}
	return err
}
