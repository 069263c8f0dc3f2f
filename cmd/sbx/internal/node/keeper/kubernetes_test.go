package keeper_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

type object = unstructured.Unstructured

// A table is one resource of an API server: versions, finalizers, a status apart from the rest, and watches. The world's lock guards it.
type table struct {
	objects map[string]*object
	// log has each change. A version is its length after that change.
	log     []watch.Event
	changed chan struct{}
	// closing is for a definition that is being deleted.
	closing bool
	onWrite func(*object)
}

func newTable() *table {
	return &table{objects: map[string]*object{}, changed: make(chan struct{}), onWrite: func(*object) {}}
}

func (t *table) commit(kind watch.EventType, o *object) *object {
	if o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		kind = watch.Deleted
	}
	o.SetResourceVersion(strconv.Itoa(len(t.log) + 1))
	if t.objects[o.GetName()] = o; kind == watch.Deleted {
		delete(t.objects, o.GetName())
	} else {
		t.onWrite(o)
	}
	t.log = append(t.log, watch.Event{Type: kind, Object: o})
	close(t.changed)
	t.changed = make(chan struct{})
	return o.DeepCopy()
}

func (t *table) current(name, version string) (*object, error) {
	switch o := t.objects[name]; {
	case o == nil:
		return nil, apierrors.NewNotFound(schema.GroupResource{}, name)
	case version != "" && version != o.GetResourceVersion():
		return nil, apierrors.NewConflict(schema.GroupResource{}, name, errors.New("it has changed"))
	default:
		return o.DeepCopy(), nil
	}
}

func (t *table) delete(o *object) {
	if o.GetDeletionTimestamp() == nil {
		o.SetDeletionTimestamp(new(metav1.Now()))
		t.commit(watch.Modified, o)
	}
}

// A connection is one process's way to the API server.
type connection struct {
	dynamic.NamespaceableResourceInterface
	*process
	table *table
}

func (p *process) Resource(r schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return connection{process: p, table: p.tables[r.Resource]}
}

func (c connection) Namespace(string) dynamic.ResourceInterface { return c }

func (c connection) reaches() bool { return !c.apiDown && !c.cut }

// request may lose the request, or the reply to one that has been carried out.
func (c connection) request(ctx context.Context, do func() (*object, error)) (o *object, _ error) {
	lost := false
	err := c.step(ctx, func() (err error) {
		if lost = !c.reaches(); !lost {
			o, err = do()
		}
		if c.chance(c.flakiness) {
			return errors.New("connection reset")
		}
		return err
	})
	if lost {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return o, err
}

func (c connection) Get(ctx context.Context, name string, _ metav1.GetOptions, _ ...string) (*object, error) {
	return c.request(ctx, func() (*object, error) { return c.table.current(name, "") })
}

func (c connection) Create(ctx context.Context, o *object, options metav1.CreateOptions, _ ...string) (*object, error) {
	return c.request(ctx, func() (*object, error) {
		switch {
		case c.table.closing:
			return nil, apierrors.NewMethodNotSupported(schema.GroupResource{}, "create")
		case c.table.objects[o.GetName()] != nil:
			return nil, apierrors.NewAlreadyExists(schema.GroupResource{}, o.GetName())
		case len(options.DryRun) > 0:
			return o, nil
		}
		delete(o.Object, "status")
		o.SetUID(types.UID(fmt.Sprint("uid-", len(c.table.log))))
		o.SetCreationTimestamp(metav1.Now())
		return c.table.commit(watch.Added, o), nil
	})
}

func (c connection) Update(ctx context.Context, o *object, _ metav1.UpdateOptions, _ ...string) (*object, error) {
	return c.request(ctx, func() (*object, error) {
		old, err := c.table.current(o.GetName(), o.GetResourceVersion())
		if err != nil {
			return nil, err
		}
		o.Object["status"] = old.Object["status"]
		return c.table.commit(watch.Modified, o), nil
	})
}

func (c connection) UpdateStatus(ctx context.Context, o *object, _ metav1.UpdateOptions) (*object, error) {
	return c.request(ctx, func() (*object, error) {
		old, err := c.table.current(o.GetName(), o.GetResourceVersion())
		if err != nil {
			return nil, err
		}
		old.Object["status"] = o.Object["status"]
		return c.table.commit(watch.Modified, old), nil
	})
}

func (c connection) Delete(ctx context.Context, name string, options metav1.DeleteOptions, _ ...string) error {
	_, err := c.request(ctx, func() (*object, error) {
		o, err := c.table.current(name, *options.Preconditions.ResourceVersion)
		if err == nil {
			c.table.delete(o)
		}
		return nil, err
	})
	return err
}

func (c connection) List(ctx context.Context, _ metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	list := new(unstructured.UnstructuredList)
	_, err := c.request(ctx, func() (*object, error) {
		for _, name := range slices.Sorted(maps.Keys(c.table.objects)) {
			list.Items = append(list.Items, *c.table.objects[name].DeepCopy())
		}
		list.SetResourceVersion(strconv.Itoa(len(c.table.log)))
		return nil, nil
	})
	return list, err
}

// Watch lags, and stalls without a word while the API server is out of reach.
func (c connection) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil {
		return nil, apierrors.NewBadRequest("lists are not streamed")
	}
	next, _ := strconv.Atoi(options.ResourceVersion)
	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	go func() {
		for {
			var due []watch.Event
			var changed <-chan struct{}
			var retry <-chan time.Time
			if c.step(ctx, func() error {
				if c.reaches() && !c.deaf {
					due, changed, next = c.table.log[next:], c.table.changed, len(c.table.log)
				} else {
					retry = time.After(time.Duration(1+c.random.IntN(3000)) * time.Millisecond)
				}
				return nil
			}) != nil {
				return
			}
			for _, e := range due {
				select {
				case events <- watch.Event{Type: e.Type, Object: e.Object.DeepCopyObject()}:
				case <-watcher.StopChan():
					return
				}
			}
			select {
			case <-changed:
			case <-retry:
			case <-watcher.StopChan():
				return
			}
		}
	}()
	return watcher, nil
}
