package failover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func (v *view) isCandidate(name string) bool { return v.nodes[name].Live && !v.nodes[name].Draining }

// tend has a shallow copy of a watched object.
func (l *loop) tend(ctx context.Context, v *view, o cluster.Workspace) error {
	holder := o.Holder()
	_, targetKnown := v.nodes[o.Spec.NodeName]
	switch node := v.nodes[holder]; {
	case holder == "":
		return l.assign(ctx, v, o)
	case l.lost(v, holder):
		return l.takeAway(ctx, v, o)
	case !node.Live, o.Status.ID == "", o.Spec.NodeName != holder && v.isCandidate(o.Spec.NodeName):
		return nil
	case node.Draining && len(v.candidates) > 0 && o.DeletionTimestamp == nil:
		return l.place(ctx, v, &o)
	case o.Spec.NodeName != holder && (o.Spec.NodeName == "" || targetKnown):
		return l.point(ctx, &o, holder)
	}
	return nil // its node reports a name that is no node's
}

// assign finds a node for an object that nobody has: one that was applied, or one that has been let go.
func (l *loop) assign(ctx context.Context, v *view, o cluster.Workspace) error {
	tenant, _ := o.Names()
	_, known := v.nodes[o.Spec.NodeName]
	switch {
	case o.Applied() && o.DeletionTimestamp != nil && slices.Contains(o.Finalizers, cluster.Finalizer):
		return l.Cluster.Workspaces.Discard(ctx, &o)
	case v.isCandidate(o.Spec.NodeName), o.Applied() && o.DeletionTimestamp != nil:
		return nil
	case o.Applied() && tenant != "" && l.Cluster.Tenants.Get(tenant) == nil:
		return l.explain(ctx, o, "", fmt.Sprintf("there is no tenant named %s; `sbx tenant create %[1]s` makes it", tenant))
	case o.Applied() && o.Spec.NodeName != "" && !known:
		return l.explain(ctx, o, "", fmt.Sprintf("there is no node named %s; name one that `sbx node ls` lists, or leave nodeName out", o.Spec.NodeName))
	case len(v.candidates) > 0:
		return l.place(ctx, v, &o)
	case o.Status.Move != nil && v.nodes[o.Status.Move.From].Live:
		return l.point(ctx, &o, o.Status.Move.From)
	}
	return l.explain(ctx, o, o.Status.State, "no node can take it; `sbx node ls` shows why")
}

// takeAway lets go of a workspace in the name of its lost node.
func (l *loop) takeAway(ctx context.Context, v *view, o cluster.Workspace) error {
	from := o.Holder()
	if err := l.mark(ctx, v, from); err != nil {
		return err
	}
	switch stranded := o.Status.Backup == nil || len(v.candidates) == 0; {
	case stranded && o.DeletionTimestamp != nil && cluster.Forced(&o):
		return l.Cluster.Workspaces.Discard(ctx, &o)
	case o.Status.Backup == nil:
		return l.explain(ctx, o, cluster.Lost, fmt.Sprintf("its node %s is lost, and it has no backup, so it waits for that node; `sbx rm --force` gives it up", from))
	case stranded:
		return l.explain(ctx, o, cluster.Lost, fmt.Sprintf("its node %s is lost, and no other can take it; `sbx node ls` shows why", from))
	}
	if first := v.twin(&o); first != nil {
		// The node was lost in the middle of a rename, which it has not acknowledged.
		if now, err := l.Cluster.Workspaces.Fetch(ctx, first.Name); err != nil || now.UID != first.UID {
			return err
		}
		return l.Cluster.Workspaces.Discard(ctx, &o)
	}
	if !v.isCandidate(o.Spec.NodeName) {
		// If the node comes back between the two writes, it hands over all that it has.
		if err := l.place(ctx, v, &o); err != nil || o.Spec.NodeName == from {
			return err
		}
	}
	if err := fault.At("failover-placed"); err != nil {
		return err
	}
	s := &o.Status
	lostAt := cmp.Or(v.nodes[from].Heard, time.Now()).UTC()
	if s.Move == nil || s.State != cluster.Moving { // one that never arrived has lost nothing more
		s.Move = &cluster.Move{From: from, LostAt: &lostAt}
	}
	s.Node, s.Wake, s.State, s.Problem, s.Leaving = "", s.Wake || s.State == api.Running, cluster.Moving, "", false
	_, err := l.Cluster.Workspaces.UpdateStatus(ctx, &o)
	if err == nil {
		l.Log.Info("failing over", "workspace", o.Name, "from", from, "to", o.Spec.NodeName)
	}
	return err
}

// twin gives another object with the same ID that counts instead: that of a later epoch, or else the older.
func (v *view) twin(o *cluster.Workspace) *cluster.Workspace {
	tenant, _ := o.Names()
	for _, other := range v.objects {
		if other.Status.ID != o.Status.ID || other.Name == o.Name {
			continue
		}
		order := cmp.Or(cmp.Compare(o.Status.Epoch, other.Status.Epoch), other.CreationTimestamp.Compare(o.CreationTimestamp.Time), cmp.Compare(other.Name, o.Name))
		if of, _ := other.Names(); of == tenant && order < 0 {
			return other
		}
	}
	return nil
}

// place leaves o as it has been written.
func (l *loop) place(ctx context.Context, v *view, o *cluster.Workspace) error {
	node, err := l.Place(ctx, o, v.candidates)
	switch {
	case err == nil:
		return l.point(ctx, o, node)
	case v.nodes[o.Holder()].Live:
		return nil // the status is its node's
	}
	why := problem.From(err)
	if err := l.explain(ctx, *o, o.Status.State, "it cannot be placed: "+why.Message); err != nil {
		return err
	}
	return problem.New(problem.Conflict, "%s", why.Message)
}

func (l *loop) point(ctx context.Context, o *cluster.Workspace, node string) error {
	if o.Spec.NodeName == node {
		return nil
	}
	next := *o
	next.Spec.NodeName = node
	cluster.Protect(&next)
	written, err := l.Cluster.Workspaces.Update(ctx, &next)
	if err == nil {
		*o = *written
	}
	return err
}

// explain says why a workspace waits.
func (l *loop) explain(ctx context.Context, o cluster.Workspace, state api.State, why string) error {
	s := &o.Status
	if s.State == state && s.Problem == why {
		return nil
	}
	s.Wake, s.State, s.Problem = s.Wake || s.State == api.Running, state, why
	_, err := l.Cluster.Workspaces.UpdateStatus(ctx, &o)
	return err
}
