package keeper

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

const (
	// waitLimit is how long a call waits for a move.
	waitLimit = time.Minute
	// A move gives a session or a stream shortGrace to end by itself, and any other call longGrace.
	shortGrace = 3 * time.Second
	longGrace  = 30 * time.Second
)

// Elsewhere says that a call is for another node. Node is empty if this one does not know which.
type Elsewhere struct{ Name, Node string }

func (e *Elsewhere) Error() string {
	return fmt.Sprintf("%s is on %s", e.Name, cmp.Or(e.Node, "another node"))
}

// A Call is one that names a workspace.
type Call struct {
	Tenant, Name string
	Fence        cluster.Fence
	// Endless says that it may last for as long as its client likes.
	Endless bool
}

type call struct {
	endless bool
	cancel  context.CancelCauseFunc
}

// Enter lets a call through to the copy that counts, waiting if that is on the move. The call then uses
// the new context, and calls leave. With the API server away, a copy serves unless the ledger, the watch or
// the router's fence says that it is out of date: no failover can happen then, unless this node alone is cut off.
func (k *Keeper) Enter(ctx context.Context, c Call) (_ context.Context, leave func(), _ error) {
	name, began := cluster.WorkspaceName(c.Tenant, c.Name), time.Now()
	var fresh *cluster.Workspace
	for fetched := false; ; {
		watched := k.Cluster.Workspaces.Get(name)
		k.mu.Lock()
		h, changed := k.holdingFor(c), k.changed
		if k.admits(c, h, watched, fetched && fresh == nil) {
			defer k.mu.Unlock()
			ctx, leave := k.track(ctx, name, c.Endless)
			return ctx, leave, nil
		}
		k.mu.Unlock()

		if h.Phase != leaving {
			var err error
			if fresh, err = k.Cluster.Workspaces.Fetch(ctx, name); problem.Is(err, problem.NotFound) {
				fresh = nil
			} else if err != nil && watched != nil && watched.Node() != k.Name {
				return nil, nil, &Elsewhere{c.Name, watched.Node()}
			} else if err != nil {
				return nil, nil, fmt.Errorf("%s is moving between nodes: %w", c.Name, err)
			}
			if err := k.refusal(c, h, fresh); err != nil {
				return nil, nil, err
			}
			if c.Fence = (cluster.Fence{}); fresh != nil {
				c.Fence = cluster.Fence{ID: fresh.Status.ID, Epoch: fresh.Status.Epoch}
			}
			if !fetched {
				fetched = true
				k.jobs.stir(jobID{nameJob, c.Tenant, c.Name}, h.key().job(copyJob))
				continue
			}
		}
		if time.Since(began) > timeouts.Scale(waitLimit) {
			return nil, nil, problem.New(problem.Timeout, "%s is still moving between nodes", c.Name).Next("try again")
		}
		sleep(ctx, roundGap/2, nil) // other workspaces change too, and each turn may cost a request
		if sleep(ctx, time.Second, changed); ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
	}
}

// holdingFor is for the holder of mu. Its result has no ID if there is none.
func (k *Keeper) holdingFor(c Call) (found holding) {
	if h := k.holdings[key{c.Tenant, c.Fence.ID}]; h != nil && h.Phase != gone {
		return *h
	}
	for _, h := range k.holdings {
		if h.Name == c.Name && h.Tenant == c.Tenant && h.Phase != gone && found.Phase == "" {
			found = *h
		}
	}
	return found
}

func (k *Keeper) admits(c Call, h holding, watched *cluster.Workspace, absent bool) bool {
	if h.ID == "" {
		// The daemon knows best about a throwaway, a workspace that is being made, and one that is no more.
		return c.Fence.ID == "" && (absent || watched == nil || watched.Status.ID == "")
	}
	fenced := c.Fence.ID != "" && (c.Fence.ID != h.ID || h.Epoch != 0 && c.Fence.Epoch > h.Epoch)
	return h.Phase == "" && !fenced && (watched == nil || watched.Status.ID != h.ID || !k.taken(h, watched)) && (watched != nil || !h.unsure(k.lostMark))
}

// refusal gives nil if waiting may help.
func (k *Keeper) refusal(c Call, h holding, o *cluster.Workspace) error {
	switch {
	case o == nil && h.Phase == superseded:
		return names.NoWorkspace(c.Name)
	case o == nil:
		return nil
	case o.Node() != k.Name:
		return &Elsewhere{c.Name, o.Node()}
	case o.Status.Problem == k.noCopy():
		return &Stuck{problem.New(problem.Unavailable, "%s is lost: %s", c.Name, o.Status.Problem)}
	case h.troubles[adopting]+h.troubles[keeping] != "":
		return &Stuck{problem.New(problem.Unavailable, "%s: %s", c.Name, cmp.Or(h.troubles[adopting], h.troubles[keeping])).Next("try again later")}
	}
	return nil
}

// Stuck says that a workspace is this node's, which has no copy of it that could serve.
type Stuck struct{ Cause error }

func (s *Stuck) Error() string { return s.Cause.Error() }
func (s *Stuck) Unwrap() error { return s.Cause }

// track is for the holder of mu.
func (k *Keeper) track(ctx context.Context, name string, endless bool) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	own := &call{endless, cancel}
	if k.calls[name] == nil {
		k.calls[name] = map[*call]bool{}
	}
	k.calls[name][own] = true
	return ctx, func() {
		cancel(nil)
		k.mu.Lock()
		defer k.mu.Unlock()
		if delete(k.calls[name], own); len(k.calls[name]) == 0 {
			delete(k.calls, name)
		}
	}
}

func (k *Keeper) inUse(name string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.calls[name]) > 0
}

// seeOut ends the calls that came before the gate was closed, and waits for that.
func (k *Keeper) seeOut(ctx context.Context, name string, patient bool) error {
	for began := time.Now(); k.inUse(name) && ctx.Err() == nil; sleep(ctx, 20*time.Millisecond, nil) {
		k.mu.Lock()
		for c := range k.calls[name] {
			if waited := time.Since(began); !patient || waited > longGrace || c.endless && waited > shortGrace {
				c.cancel(problem.New(problem.Unavailable, "the workspace is moving to another node").Next("try again"))
			}
		}
		k.mu.Unlock()
	}
	return context.Cause(ctx)
}
