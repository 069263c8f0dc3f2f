package keeper_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/pkg/api"
)

// These do what a router and a node's front do with the keeper, and what people do with kubectl.

var errNoWay = errors.New("no way to the workspace")

func (w *world) node(name string) *process {
	at := slices.IndexFunc(w.nodes, func(m *machine) bool { return m.name == name })
	if at < 0 {
		return nil
	}
	return read(w, &w.nodes[at].now)
}

func (w *world) create(m *machine, name string) error {
	p := read(w, &m.now)
	release, err := p.keeper.Reserve(w.ctx, "", name, "")
	if err != nil {
		return err
	}
	defer release()
	return p.host.Create(w.ctx, "", api.CreateRequest{Name: name})
}

// call goes where a router's watch says, even to a node that is cut off from the API server.
func (w *world) call(name string, do func(ctx context.Context, p *process) error, then func(*keeper.Keeper)) error {
	o := read(w, &w.routers[0]).cluster.Workspaces.Get(name)
	if o == nil {
		return errNoWay
	}
	header := http.Header{}
	o.Attach(header)
	for to, tries := o.Node(), 0; tries < 5; tries++ {
		p := w.node(to)
		if p == nil || read(w, &p.dead) || read(w, &p.closing) {
			break
		}
		call := keeper.Call{Name: name, Fence: cluster.ReadFence(header)}
		ctx, leave, err := p.keeper.Enter(w.ctx, call)
		if elsewhere, ok := errors.AsType[*keeper.Elsewhere](err); ok {
			to = elsewhere.Node
			continue
		} else if err != nil {
			return err
		}
		notices, told := p.keeper.Tell(call)
		w.hear(notices)
		told()
		err = do(ctx, p)
		if leave(); err == nil && then != nil {
			then(p.keeper)
		}
		return err
	}
	return errNoWay
}

func (w *world) hear(notices []string) { w.locked(func() { w.told = append(w.told, notices...) }) }

func (w *world) use(name string, do func(*process, *guest) error) error {
	return w.call(name, func(ctx context.Context, p *process) error {
		return p.host.on(ctx, name, func(g *guest) error { return do(p, g) })
	}, nil)
}

func (w *world) write(name string) error {
	return w.use(name, func(p *process, g *guest) error {
		if g.held || p.closing {
			return errNoWay
		}
		g.wake()
		w.writes++
		g.writes, g.backup = append(g.writes, w.writes), ""
		w.lives[g.id].writes[w.writes] = &write{on: p.host.disk}
		return nil
	})
}

func (w *world) pause(name string) error {
	return w.use(name, func(_ *process, g *guest) error { g.pause(); return nil })
}

func (w *world) rename(name, to string) error {
	return w.call(name, func(ctx context.Context, p *process) error {
		release, err := p.keeper.Reserve(ctx, "", to, "")
		if err != nil {
			return err
		}
		defer release()
		return p.host.Rename(ctx, keeper.Copy{Name: name}, to)
	}, func(k *keeper.Keeper) { k.Settle(w.ctx, "", name) })
}

func (w *world) remove(name string) error {
	return w.call(name, func(ctx context.Context, p *process) error { return p.host.Remove(ctx, keeper.Copy{Name: name}, true) },
		func(k *keeper.Keeper) { k.Removed(w.ctx, "", name) })
}

func (w *world) apply(name string, spec cluster.WorkspaceSpec) error {
	o := &cluster.Workspace{Spec: spec}
	o.Name = name
	_, err := w.admin.cluster.Workspaces.Create(w.ctx, o)
	return err
}

func (w *world) deleteObject(name string) error {
	o, err := w.admin.cluster.Workspaces.Fetch(w.ctx, name)
	if err != nil {
		return err
	}
	return w.admin.cluster.Workspaces.Delete(w.ctx, o)
}

// vanish takes objects away with no regard for finalizers. With no name, it is the loss of etcd.
func (w *world) vanish(names ...string) {
	w.locked(func() {
		for _, t := range w.tables {
			for name, o := range t.objects {
				if len(names) == 0 || slices.Contains(names, name) {
					t.commit(watch.Deleted, o.DeepCopy())
				}
			}
		}
	})
}

func (w *world) drain(m *machine, on bool) error {
	_, err := w.admin.cluster.Leases.Edit(w.ctx, m.name, func(l *cluster.Lease) error {
		if delete(l.Annotations, cluster.DrainAnnotation); on {
			cluster.Annotate(l, cluster.DrainAnnotation, "true")
		}
		return nil
	})
	return err
}

func (w *world) terminate(m *machine) {
	w.locked(func() { m.now.closing = true; m.now.terminate() })
}

// until lets the clock run until something has happened. The world is locked while that is asked.
func (w *world) until(what string, happened func() bool) {
	w.t.Helper()
	for began, done := time.Now(), false; ; time.Sleep(200 * time.Millisecond) {
		if w.locked(func() { done = happened() }); done {
			return
		}
		if time.Since(began) > 5*time.Minute {
			w.t.Fatalf("it never happened that %s", what)
		}
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}
