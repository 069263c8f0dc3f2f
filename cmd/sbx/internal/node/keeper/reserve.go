package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

// attemptAnnotation has the digest of the idempotency key with which a name was reserved.
const attemptAnnotation = cluster.Group + "/attempt"

// settleLimit is how long a reply waits for the objects to follow. They do so later if need be.
const settleLimit = 5 * time.Second

func (k *Keeper) reservation(name, attempt string) *cluster.Workspace {
	o := &cluster.Workspace{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: cluster.WorkspaceSpec{NodeName: k.Name}}
	cluster.Protect(o)
	if cluster.Annotate(o, cluster.ReservedAnnotation, k.Name); attempt != "" {
		cluster.Annotate(o, attemptAnnotation, attempt)
	}
	return o
}

// Reserve takes a name for a call that is to give it to a workspace, in one write unless it is in use.
// The caller calls release when the daemon has answered, whatever it said.
// A repeat of an attempt may have the name that it had before, or fails with [Elsewhere].
func (k *Keeper) Reserve(ctx context.Context, tenant, name, attempt string) (release func(), err error) {
	full := cluster.WorkspaceName(tenant, name)
	for settled := false; ; settled = true {
		release = k.hold(tenant, name)
		if _, err = k.Cluster.Workspaces.Create(ctx, k.reservation(full, attempt)); err == nil {
			err = fault.At("node-reserved")
		}
		var o *cluster.Workspace
		if problem.Is(err, problem.Exists) {
			o, err = k.Cluster.Workspaces.Fetch(ctx, full)
		}
		repeat := o != nil && attempt != "" && o.Annotations[attemptAnnotation] == attempt
		if err == nil && (o == nil || repeat && o.Node() == k.Name) {
			return release, nil
		}
		release()
		switch {
		case err != nil && !problem.Is(err, problem.NotFound):
			return nil, fmt.Errorf("the name %s cannot be reserved: %w", name, err)
		case repeat:
			return nil, &Elsewhere{name, o.Node()}
		case settled, o != nil && (o.Node() != k.Name || o.Applied()):
			return nil, Taken(name)
		}
		// The object may be left by a workspace that has just gone.
		k.Settle(ctx, tenant, name)
	}
}

// Taken is the error for a name that is in use.
func Taken(name string) error {
	return problem.New(problem.Exists, "there is already a workspace named %s", name).Next("use it with `sbx ssh %s`, or choose another name", name)
}

// Attempted names the workspaces that an attempt has reserved, as far as the watch has told.
func (k *Keeper) Attempted(tenant, attempt string) (names []string) {
	if attempt == "" {
		return nil
	}
	for _, o := range k.Cluster.Workspaces.List() {
		if of, name := o.Names(); of == tenant && o.Annotations[attemptAnnotation] == attempt {
			names = append(names, name)
		}
	}
	return names
}

// hold keeps a reservation from being taken for one that a kill has left.
func (k *Keeper) hold(tenant, name string) (release func()) {
	full := cluster.WorkspaceName(tenant, name)
	count := func(change int) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.claims[full] += change; k.claims[full] == 0 {
			delete(k.claims, full)
		}
	}
	count(1)
	return func() {
		count(-1)
		k.jobs.stir(jobID{nameJob, tenant, name})
	}
}

func (k *Keeper) claimed(name string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.claims[name] > 0
}

// Settle has the objects follow what a call has just done to a name, so that the next call finds them right through any node.
func (k *Keeper) Settle(ctx context.Context, tenant, name string) {
	if !k.inTouch.Load() {
		return
	}
	ctx, cancel := timeouts.Within(context.WithoutCancel(ctx), settleLimit)
	defer cancel()
	var err error
	for _, h := range k.allHoldings() {
		if h.Tenant == tenant && h.Name == name && h.Phase == "" {
			err = errors.Join(err, k.settle(ctx, h.key().job(copyJob), func(ctx context.Context) error { return k.tendCopy(ctx, h.key()) }))
		}
	}
	if o := k.Cluster.Workspaces.Get(cluster.WorkspaceName(tenant, name)); o == nil || !o.Applied() {
		err = errors.Join(err, k.settle(ctx, jobID{nameJob, tenant, name}, func(ctx context.Context) error { return k.tendName(ctx, tenant, name) }))
	}
	if err != nil {
		k.Log.Warn("an object is yet to follow its workspace", "tenant", tenant, "workspace", name, "error", err)
	}
}

func (k *Keeper) settle(ctx context.Context, id jobID, work func(context.Context) error) (err error) {
	for range 3 {
		if err = k.jobs.do(ctx, id, work); !problem.Is(err, problem.Conflict) {
			break
		}
	}
	return err
}

// Removed is Settle after a removal. That also ends an applied object that was still being made, which would otherwise be made again.
func (k *Keeper) Removed(ctx context.Context, tenant, name string) {
	if o := k.Cluster.Workspaces.Get(cluster.WorkspaceName(tenant, name)); o != nil && o.Applied() && o.Node() == k.Name {
		if now, err := k.Cluster.Workspaces.Fetch(ctx, o.Name); err == nil && now.UID == o.UID && now.Applied() {
			_ = k.Cluster.Abandon(ctx, o.Name) // at worst the user removes it again
		}
	}
	k.Settle(ctx, tenant, name)
}

// Changed has a round look at once at what a call has done.
func (k *Keeper) Changed() { k.jobs.wake() }
