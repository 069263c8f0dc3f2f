package failover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
)

// tendTenant protects a tenant, and is `sbx tenant rm` for one that has been deleted. It has a shallow copy of a watched object.
//
// The nodes say in their leases what they have of it. Only when none has work are they told to remove what is left.
func (l *loop) tendTenant(ctx context.Context, v *view, t cluster.Tenant) error {
	if cluster.Protect(&t) {
		_, err := l.Cluster.Tenants.Update(ctx, &t)
		return err
	}
	if t.DeletionTimestamp == nil {
		if _, err := t.Spec.Quota(); err != nil {
			return l.explainTenant(ctx, t, "its spec is not followed: "+err.Error())
		}
		return l.explainTenant(ctx, t, "")
	}
	if !slices.Contains(t.Finalizers, cluster.Finalizer) {
		return nil
	}
	force := cluster.Forced(&t)
	_, removing := t.Annotations[cluster.RemovingAnnotation]
	objects, work, answered, removed := v.holdingsOf(&t)
	if !force && !removing && answered && len(work) == 0 {
		for _, node := range v.away() {
			work = append(work, "perhaps some on "+node+", which does not answer")
		}
		if work == nil {
			work = l.inStore(ctx, t.Name)
		}
	}
	stays := !force && len(objects)+len(work) > 0
	why := fmt.Sprintf("it is deleted, but stays while it has work (%s); remove that, or let it go with `kubectl annotate tenant %s %s=true`",
		strings.Join(work[:min(len(work), 5)], "; "), t.Name, cluster.ForceAnnotation)
	// Once it is known to stay, the question is not asked twice a second.
	if !force && !removing && (!stays || t.Status.Problem != why) {
		if closing, err := l.Cluster.Tenants.Closing(ctx); err != nil {
			return err
		} else if closing {
			return l.Cluster.Tenants.Discard(ctx, &t) // nobody asked for this tenant to go
		}
	}
	switch {
	case stays && removing:
		return l.setRemoving(ctx, t, false)
	case stays:
		return l.explainTenant(ctx, t, why)
	case len(objects) > 0:
		for _, o := range objects {
			if o.DeletionTimestamp == nil || !cluster.Forced(o) {
				if err := l.Cluster.Abandon(ctx, o.Name); err != nil {
					return err
				}
			}
		}
		return nil
	case !removing && (answered || force):
		return l.setRemoving(ctx, t, true)
	case !removing || !removed, t.Status.Problem == cluster.HoldsName(v.away()):
		return nil
	}
	secret, err := l.Cluster.Secrets.Fetch(ctx, cluster.SecretName(t.Name))
	if err == nil {
		err = l.Cluster.Secrets.Delete(ctx, secret)
	}
	if err != nil && !problem.Is(err, problem.NotFound) {
		return err
	}
	if away := v.away(); len(away) > 0 {
		return l.explainTenant(ctx, t, cluster.HoldsName(away))
	}
	l.Log.Info("a tenant is removed", "tenant", t.Name)
	return l.Cluster.Tenants.Discard(ctx, &t)
}

// holdingsOf words a tenant's work. answered says that each live node has told of it, and removed that none has a trace.
func (v *view) holdingsOf(t *cluster.Tenant) (objects []*cluster.Workspace, work []string, answered, removed bool) {
	for _, o := range v.objects {
		if tenant, _ := o.Names(); tenant == t.Name {
			objects = append(objects, o)
		}
	}
	answered, removed = true, true
	for _, name := range slices.Sorted(maps.Keys(v.nodes)) {
		kept, told := v.nodes[name].Tenants[string(t.UID)]
		if !v.nodes[name].Live {
			continue
		}
		if answered, removed = answered && told, removed && told && kept == ""; kept != "" && kept != cluster.NothingKept {
			work = append(work, kept+" on "+name)
		}
	}
	if len(work) == 0 && len(objects) > 0 {
		work = []string{"the objects of its workspaces"}
	}
	return objects, work, answered, removed
}

// away names the nodes that are stopped or lost.
func (v *view) away() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.nodes)), func(name string) bool { return v.nodes[name].Live })
}

// storeEvery spaces the looks at the store for a tenant that stays.
const storeEvery = 10 * time.Second

type storedWork struct {
	words string
	at    time.Time
}

// inStore words a tenant's work in the store, which no node reports, and which cannot be read once the tenant's key has gone.
func (l *loop) inStore(ctx context.Context, tenant string) (work []string) {
	l.mu.Lock()
	maps.DeleteFunc(l.stored, func(_ string, s storedWork) bool { return time.Since(s.at) > storeEvery })
	last, recent := l.stored[tenant]
	l.mu.Unlock()
	if recent {
		return []string{last.words}
	}
	switch count, err := l.Stored(ctx, tenant); {
	case err != nil:
		last.words = "perhaps snapshots in the store, which does not answer"
	case count > 0:
		last.words = "snapshots in the store"
	default:
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored[tenant] = storedWork{last.words, time.Now()}
	return []string{last.words}
}

func (l *loop) setRemoving(ctx context.Context, t cluster.Tenant, removing bool) error {
	t.Annotations = maps.Clone(t.Annotations)
	if delete(t.Annotations, cluster.RemovingAnnotation); removing {
		cluster.Annotate(&t, cluster.RemovingAnnotation, "true")
	}
	_, err := l.Cluster.Tenants.Update(ctx, &t)
	return err
}

func (l *loop) explainTenant(ctx context.Context, t cluster.Tenant, why string) error {
	if t.Status.Problem == why {
		return nil
	}
	t.Status.Problem = why
	_, err := l.Cluster.Tenants.UpdateStatus(ctx, &t)
	return err
}
