package router

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// fakeAPI is an API server in memory, which can be away, and whose watches can lag.
type fakeAPI struct {
	mu            sync.Mutex
	version       int
	kinds         map[string]*fakeKind
	away, lagging bool
	// held are the events that the watches have yet to get.
	held []func()
}

type fakeKind struct {
	dynamic.NamespaceableResourceInterface
	api     *fakeAPI
	name    schema.GroupResource
	objects map[string]*unstructured.Unstructured
	history []watch.Event
	watches []chan watch.Event
}

var errAway = errors.New("the API server is away")

func (f *fakeAPI) Resource(r schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.kinds[r.Resource] == nil {
		f.kinds[r.Resource] = &fakeKind{api: f, name: r.GroupResource(), objects: map[string]*unstructured.Unstructured{}}
	}
	return f.kinds[r.Resource]
}

func (f *fakeAPI) set(away, lagging bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.away, f.lagging = away, lagging; !lagging {
		for _, send := range f.held {
			send()
		}
		f.held = nil
	}
}

func (k *fakeKind) Namespace(string) dynamic.ResourceInterface { return k }

func (k *fakeKind) with(name string, do func(old *unstructured.Unstructured) (*unstructured.Unstructured, error)) (*unstructured.Unstructured, error) {
	k.api.mu.Lock()
	defer k.api.mu.Unlock()
	if k.api.away {
		return nil, errAway
	}
	return do(k.objects[name])
}

func (k *fakeKind) write(how watch.EventType, u *unstructured.Unstructured) *unstructured.Unstructured {
	k.api.version++
	u.SetResourceVersion(strconv.Itoa(k.api.version))
	if k.objects[u.GetName()] = u; how == watch.Deleted {
		delete(k.objects, u.GetName())
	}
	k.history = append(k.history, watch.Event{Type: how, Object: u})
	for _, w := range k.watches {
		if send := func() { w <- watch.Event{Type: how, Object: u.DeepCopy()} }; k.api.lagging {
			k.api.held = append(k.api.held, send)
		} else {
			send()
		}
	}
	return u.DeepCopy()
}

func (k *fakeKind) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*unstructured.Unstructured, error) {
	return k.with(name, func(old *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		if old == nil {
			return nil, apierrors.NewNotFound(k.name, name)
		}
		return old.DeepCopy(), nil
	})
}

func (k *fakeKind) Create(_ context.Context, u *unstructured.Unstructured, _ metav1.CreateOptions, _ ...string) (*unstructured.Unstructured, error) {
	return k.with(u.GetName(), func(old *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		if old != nil {
			return nil, apierrors.NewAlreadyExists(k.name, u.GetName())
		}
		u.SetUID(types.UID(rand.Text()))
		u.SetCreationTimestamp(metav1.Now())
		return k.write(watch.Added, u), nil
	})
}

func (k *fakeKind) Update(_ context.Context, u *unstructured.Unstructured, _ metav1.UpdateOptions, _ ...string) (*unstructured.Unstructured, error) {
	return k.with(u.GetName(), func(old *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		if old == nil || old.GetResourceVersion() != u.GetResourceVersion() {
			return nil, apierrors.NewConflict(k.name, u.GetName(), errors.New("it has changed"))
		}
		return k.write(watch.Modified, u), nil
	})
}

func (k *fakeKind) Delete(_ context.Context, name string, _ metav1.DeleteOptions, _ ...string) error {
	_, err := k.with(name, func(old *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		if old == nil {
			return nil, apierrors.NewNotFound(k.name, name)
		}
		return k.write(watch.Deleted, old.DeepCopy()), nil
	})
	return err
}

func (k *fakeKind) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list := new(unstructured.UnstructuredList)
	_, err := k.with("", func(*unstructured.Unstructured) (*unstructured.Unstructured, error) {
		list.SetResourceVersion(strconv.Itoa(k.api.version))
		for _, u := range k.objects {
			list.Items = append(list.Items, *u.DeepCopy())
		}
		return nil, nil
	})
	return list, err
}

func (k *fakeKind) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil {
		return nil, apierrors.NewBadRequest("list first")
	}
	k.api.mu.Lock()
	defer k.api.mu.Unlock()
	events := make(chan watch.Event, 1<<16)
	for _, e := range k.history {
		if u := e.Object.(*unstructured.Unstructured); newer(u.GetResourceVersion(), options.ResourceVersion) {
			events <- watch.Event{Type: e.Type, Object: u.DeepCopy()}
		}
	}
	k.watches = append(k.watches, events)
	return watch.NewProxyWatcher(events), nil
}
