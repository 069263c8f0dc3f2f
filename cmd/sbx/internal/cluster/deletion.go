package cluster

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/internal/base/problem"
)

const (
	// Finalizer keeps the object of a workspace or a tenant until that has been removed.
	Finalizer = Group + "/work"
	// ForceAnnotation, with the value "true", lets the deletion of an object cost work.
	ForceAnnotation = Group + "/force"
	// RemovingAnnotation is set on a deleted tenant once no node has work of it. The nodes then remove its state directories.
	RemovingAnnotation = Group + "/removing"

	// NothingKept is what a node reports of a deleted tenant whose state directory holds no work.
	NothingKept = "nothing"
)

// nameHeld begins the problem of a tenant that has gone from all but the nodes that are away.
const nameHeld = "it has been removed, and holds its name"

// HoldsName words why a removed tenant's object stays: a new one of that name would get its files on those nodes.
func HoldsName(away []string) string {
	return nameHeld + " until these nodes, which may have its files, are back or have left the cluster: " + strings.Join(away, ", ")
}

// OnlyHoldsName reports whether that is all that is left of it.
func (t *Tenant) OnlyHoldsName() bool {
	return t.DeletionTimestamp != nil && strings.HasPrefix(t.Status.Problem, nameHeld)
}

// Forced reports whether an object has the [ForceAnnotation].
func Forced(o metav1.Object) bool { return o.GetAnnotations()[ForceAnnotation] == "true" }

// Protect adds the finalizer, and reports whether that changed the object. One that is being deleted can get none.
func Protect(o metav1.Object) bool {
	if o.GetDeletionTimestamp() != nil || slices.Contains(o.GetFinalizers(), Finalizer) {
		return false
	}
	o.SetFinalizers(append(slices.Clone(o.GetFinalizers()), Finalizer))
	return true
}

// Discard deletes an object in spite of the finalizer, if it still has the version of o.
func (c *Collection[T, P]) Discard(ctx context.Context, o *T) (err error) {
	bare := new(*o)
	if others := slices.DeleteFunc(slices.Clone(P(o).GetFinalizers()), func(f string) bool { return f == Finalizer }); len(others) < len(P(o).GetFinalizers()) {
		P(bare).SetFinalizers(others)
		bare, err = c.Update(ctx, bare)
	}
	if err == nil && P(bare).GetDeletionTimestamp() == nil {
		err = c.Delete(ctx, bare)
	}
	if problem.Is(err, problem.NotFound) {
		return nil
	}
	return err
}

// remove deletes an object as kubectl would, so whoever has the work decides when it goes.
func (c *Collection[T, P]) remove(ctx context.Context, name string, force bool) error {
	for {
		o, err := c.Edit(ctx, name, func(o *T) error {
			if changed := Protect(P(o)); !changed && (!force || Forced(P(o))) {
				return ErrUnchanged
			}
			if force {
				Annotate(P(o), ForceAnnotation, "true")
			}
			return nil
		})
		if err == nil && P(o).GetDeletionTimestamp() == nil {
			err = c.Delete(ctx, o)
		}
		if !problem.Is(err, problem.Conflict) {
			return err
		}
	}
}

// Abandon has a workspace deleted for good, also one whose node is lost.
func (c *Cluster) Abandon(ctx context.Context, name string) error {
	return c.Workspaces.remove(ctx, name, true)
}

// RemoveTenant begins the removal of a tenant, which cannot be called off. Unless it is forced, the tenant stays while it has work.
func (c *Cluster) RemoveTenant(ctx context.Context, name string, force bool) error {
	return c.Tenants.remove(ctx, name, force)
}

// Annotate sets an annotation of an object that the caller may change.
func Annotate(o metav1.Object, key, value string) {
	if o.GetAnnotations() == nil {
		o.SetAnnotations(map[string]string{})
	}
	o.GetAnnotations()[key] = value
}
