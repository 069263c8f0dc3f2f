package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// copies are the objects as they were last seen. Nobody may change one.
type copies[T any] struct {
	mu        sync.RWMutex
	all       map[string]*T
	listeners []func(name string, now *T)

	filled sync.Once
	synced chan struct{}
}

// Get gives nil if there is no such object. The result is shared, and may be a moment out of date.
func (c *copies[T]) Get(name string) *T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.all[name]
}

// List is Get for all of them, in no order.
func (c *copies[T]) List() []*T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.all))
}

// OnChange has changed called after each change from now on, with nil for a deletion. It must not block.
func (c *copies[T]) OnChange(changed func(name string, now *T)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, changed)
}

// Synced is closed once the copies have been filled.
func (c *copies[T]) Synced() <-chan struct{} { return c.synced }

func (c *copies[T]) put(name string, now *T) {
	c.mu.Lock()
	if c.all[name] = now; now == nil {
		delete(c.all, name)
	}
	listeners := c.listeners
	c.mu.Unlock()
	for _, changed := range listeners {
		changed(name, now)
	}
}

// Watch keeps the copies up to date until ctx ends.
func (c *Collection[T, P]) Watch(ctx context.Context) {
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.LabelSelector = c.selector
			return c.resource.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector = c.selector
			return c.resource.Watch(ctx, options)
		},
	}
	// The library's own pause grows to a minute, for which a node that had been cut off would not learn what it has lost.
	retries := wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 10, Cap: 2 * time.Second}
	cache.NewReflectorWithOptions(source, new(unstructured.Unstructured), store[T]{&c.copies}, cache.ReflectorOptions{Name: c.kind, Backoff: &retries}).RunWithContext(ctx)
}

// store is copies as the library fills them.
type store[T any] struct{ *copies[T] }

func (s store[T]) Add(o any) error {
	u, now := o.(*unstructured.Unstructured), new(T)
	u.SetManagedFields(nil)
	if err := convert(u.Object, now); err != nil {
		// One object that cannot be read must not hide the rest.
		klog.Background().Error(err, "an object cannot be read", "kind", u.GetKind(), "name", u.GetName())
		return nil
	}
	s.put(u.GetName(), now)
	return nil
}

func (s store[T]) Update(o any) error { return s.Add(o) }

func (s store[T]) Delete(o any) error {
	s.put(o.(*unstructured.Unstructured).GetName(), nil)
	return nil
}

func (s store[T]) Replace(all []any, _ string) error {
	s.mu.RLock()
	gone := maps.Clone(s.all)
	s.mu.RUnlock()
	for _, o := range all {
		delete(gone, o.(*unstructured.Unstructured).GetName())
		_ = s.Add(o) // it has no errors
	}
	for name := range gone {
		s.put(name, nil)
	}
	s.filled.Do(func() { close(s.synced) })
	return nil
}

func (store[T]) Resync() error { return nil }
