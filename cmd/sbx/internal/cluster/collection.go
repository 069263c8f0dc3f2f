package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

// requestLimit keeps an API server that has been cut off from holding a caller for as long as TCP would.
const requestLimit = 10 * time.Second

// ErrUnchanged, from the function that [Collection.Edit] calls, says that there is nothing to write.
var ErrUnchanged = errors.New("nothing is to be changed")

type object[T any] interface {
	*T
	metav1.Object
}

// A Collection is the objects of one kind. Its errors are problems: NotFound, Exists, Conflict for
// a version that is out of date, Invalid, and Unavailable, after which a write may or may not have been made.
type Collection[T any, P object[T]] struct {
	resource                   dynamic.ResourceInterface
	apiVersion, kind, selector string
	copies[T]
}

func newCollection[T any, P object[T]](resource dynamic.ResourceInterface, apiVersion, kind, selector string) *Collection[T, P] {
	return &Collection[T, P]{resource, apiVersion, kind, selector, copies[T]{all: map[string]*T{}, synced: make(chan struct{})}}
}

// Fetch asks the API server, where Get gives the watched copy.
func (c *Collection[T, P]) Fetch(ctx context.Context, name string) (*T, error) {
	return c.exchange(ctx, nil, func(ctx context.Context, _ *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return c.resource.Get(ctx, name, metav1.GetOptions{})
	})
}

// FetchAll is to List what Fetch is to Get.
func (c *Collection[T, P]) FetchAll(ctx context.Context) ([]*T, error) {
	ctx, cancel := timeouts.Within(ctx, 6*requestLimit)
	defer cancel()
	list, err := c.resource.List(ctx, metav1.ListOptions{LabelSelector: c.selector})
	if err != nil {
		return nil, unavailable(err)
	}
	var all []*T
	for _, u := range list.Items {
		if o := new(T); convert(u.Object, o) == nil {
			all = append(all, o)
		}
	}
	return all, nil
}

// Closing reports whether Kubernetes is deleting every object of this kind, along with their
// definition or their namespace. It then refuses to create one, which is tried in a dry run.
func (c *Collection[T, P]) Closing(ctx context.Context) (closing bool, err error) {
	probe := new(T)
	P(probe).SetName("probe")
	_, err = c.exchange(ctx, probe, func(ctx context.Context, u *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		_, err := c.resource.Create(ctx, u, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		closing = isClosing(err)
		if closing || apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
			err = nil
		}
		return u, err
	})
	return closing, err
}

func isClosing(err error) bool {
	return apierrors.IsMethodNotSupported(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), "terminat")
}

// Create leaves the status out.
func (c *Collection[T, P]) Create(ctx context.Context, o *T) (*T, error) {
	return c.exchange(ctx, o, func(ctx context.Context, u *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		made, err := c.resource.Create(ctx, u, metav1.CreateOptions{})
		if apierrors.IsNotFound(err) || isClosing(err) {
			err = fmt.Errorf("the definition of a %s, or the namespace, is missing or is being deleted", c.kind)
		}
		return made, err
	})
}

// Update writes all but the status, if the object still has the version of o.
func (c *Collection[T, P]) Update(ctx context.Context, o *T) (*T, error) {
	return c.exchange(ctx, o, func(ctx context.Context, u *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return c.resource.Update(ctx, u, metav1.UpdateOptions{})
	})
}

// UpdateStatus is Update for the status alone.
func (c *Collection[T, P]) UpdateStatus(ctx context.Context, o *T) (*T, error) {
	return c.exchange(ctx, o, func(ctx context.Context, u *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return c.resource.UpdateStatus(ctx, u, metav1.UpdateOptions{})
	})
}

// Edit fetches an object, changes it and updates it, again if somebody else was quicker.
func (c *Collection[T, P]) Edit(ctx context.Context, name string, change func(*T) error) (*T, error) {
	return c.edit(ctx, name, change, c.Update)
}

// EditStatus is Edit for the status.
func (c *Collection[T, P]) EditStatus(ctx context.Context, name string, change func(*T) error) (*T, error) {
	return c.edit(ctx, name, change, c.UpdateStatus)
}

func (c *Collection[T, P]) edit(ctx context.Context, name string, change func(*T) error, write func(context.Context, *T) (*T, error)) (*T, error) {
	for {
		o, err := c.Fetch(ctx, name)
		if err != nil {
			return nil, err
		}
		if err := change(o); errors.Is(err, ErrUnchanged) {
			return o, nil
		} else if err != nil {
			return nil, err
		}
		if o, err = write(ctx, o); !problem.Is(err, problem.Conflict) {
			return o, err
		}
	}
}

// Delete holds only if the object still has the version of o.
func (c *Collection[T, P]) Delete(ctx context.Context, o *T) error {
	ctx, cancel := timeouts.Within(ctx, requestLimit)
	defer cancel()
	seen := metav1.Preconditions{UID: new(P(o).GetUID()), ResourceVersion: new(P(o).GetResourceVersion())}
	return explain(c.resource.Delete(ctx, P(o).GetName(), metav1.DeleteOptions{Preconditions: &seen}))
}

func (c *Collection[T, P]) exchange(ctx context.Context, o *T, send func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error)) (*T, error) {
	u := new(unstructured.Unstructured)
	if o != nil {
		if err := convert(o, &u.Object); err != nil {
			return nil, err
		}
		u.SetAPIVersion(c.apiVersion)
		u.SetKind(c.kind)
	}
	ctx, cancel := timeouts.Within(ctx, requestLimit)
	defer cancel()
	u, err := send(ctx, u)
	if err != nil {
		return nil, explain(err)
	}
	result := new(T)
	return result, convert(u.Object, result)
}

// convert goes through JSON, whose rules for embedded and omitted fields the API's types rely on.
func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return utiljson.Unmarshal(text, to)
}

func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsNotFound(err):
		return problem.New(problem.NotFound, "%w", err)
	case apierrors.IsAlreadyExists(err):
		return problem.New(problem.Exists, "%w", err)
	case apierrors.IsConflict(err):
		return problem.New(problem.Conflict, "%w", err).Next("try again")
	case apierrors.IsInvalid(err), apierrors.IsRequestEntityTooLargeError(err):
		return problem.New(problem.Invalid, "%w", err)
	}
	return unavailable(err)
}

func unavailable(err error) error {
	return problem.New(problem.Unavailable, "Kubernetes did not take the request: %w", err).Next("try again when its API server is back; running workspaces go on meanwhile")
}
