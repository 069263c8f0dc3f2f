package shares

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// A server has one Tenant, and checks versions as the API server does. It is every resource at once, so only tenants may be watched.
type server struct {
	dynamic.NamespaceableResourceInterface
	mu       sync.Mutex
	tenant   *unstructured.Unstructured
	watchers []*watch.RaceFreeFakeWatcher
	requests int
	away     bool
}

func (s *server) Resource(schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	return s
}
func (s *server) Namespace(string) dynamic.ResourceInterface { return s }

func (s *server) Get(context.Context, string, metav1.GetOptions, ...string) (*unstructured.Unstructured, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests++; s.away {
		return nil, errors.New("connection refused")
	}
	return s.tenant.DeepCopy(), nil
}

func (s *server) UpdateStatus(_ context.Context, o *unstructured.Unstructured, _ metav1.UpdateOptions) (*unstructured.Unstructured, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests++; o.GetResourceVersion() != s.tenant.GetResourceVersion() {
		return nil, apierrors.NewConflict(schema.GroupResource{}, "web", errors.New("it has changed"))
	}
	s.tenant = o.DeepCopy()
	s.tenant.SetResourceVersion(strconv.Itoa(s.requests + 1))
	for _, w := range s.watchers {
		w.Modify(s.tenant.DeepCopy())
	}
	return s.tenant.DeepCopy(), nil
}

func (s *server) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*s.tenant.DeepCopy()}}, nil
}

func (s *server) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil {
		return nil, errors.ErrUnsupported
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w := watch.NewRaceFreeFake()
	s.watchers = append(s.watchers, w)
	w.Modify(s.tenant.DeepCopy())
	return w, nil
}

func newServer(maxWorkspaces int64) *server {
	return &server{tenant: &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": cluster.Group + "/v1", "kind": "Tenant", "metadata": map[string]any{"name": "web", "resourceVersion": "1"},
		"spec": map[string]any{"maxWorkspaces": maxWorkspaces},
	}}}
}

// A daemon asks its node over the real socket, one request at a time.
type daemon struct {
	Tenants
	home layout.Home
	mu   sync.Mutex
	used int
}

func (d *daemon) Home(string) layout.Home { return d.home }

// CheckIdle keeps the node from calling a daemon that has no API. The test settles in its place.
func (d *daemon) CheckIdle(string) error { return nil }

func (d *daemon) ask(ctx context.Context, more int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, err := quota.Ask(ctx, d.home, quota.Request{Work: "creating it", Used: api.Resources{Workspaces: d.used}, More: api.Resources{Workspaces: more}})
	if err == nil {
		d.used += more
	}
	return err
}

func (d *daemon) remove() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used--
}

func startNode(t *testing.T, s *server, name string) *daemon {
	c, d := cluster.New(s, "sbx"), &daemon{home: layout.Home(t.TempDir())}
	go c.Tenants.Watch(t.Context())
	<-c.Tenants.Synced()
	k := New(c, name, d, slog.New(slog.DiscardHandler))
	listener, err := listen(d.home)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	mine := &share{Keeper: k, tenant: "web", changed: make(chan struct{}, 1), review: make(chan struct{}, 1)}
	k.mu.Lock()
	k.shares["web"] = mine
	k.mu.Unlock()
	go mine.serve(t.Context(), listener)
	go func() {
		for t.Context().Err() == nil {
			select {
			case <-mine.review:
			case <-t.Context().Done():
			}
			if status := c.Tenants.Get("web").Status; status.Shares[name].Answered < status.Recall {
				_ = d.ask(t.Context(), 0) // a failure leaves a recall unanswered, which the test sees
			}
		}
	}()
	return d
}

func TestNodesTogetherFillTheQuotaExactly(t *testing.T) {
	s := newServer(100)
	var admitted atomic.Int64
	var all sync.WaitGroup
	var daemons []*daemon
	for i := range 4 {
		daemons = append(daemons, startNode(t, s, fmt.Sprint("node-", i)))
	}
	for i := range 160 {
		// One node does little, and sits on a step that the others need.
		d := daemons[min(i, 1+i%3)]
		all.Go(func() {
			if d.ask(t.Context(), 1) == nil {
				admitted.Add(1)
			}
		})
	}
	if all.Wait(); admitted.Load() != 100 {
		t.Errorf("%d were admitted", admitted.Load())
	}
	err := daemons[1].ask(t.Context(), 1)
	if !problem.Is(err, problem.NoRoom) || !strings.HasSuffix(err.Error(), "the quota is 100 workspaces, with 100 in use in the cluster") {
		t.Errorf("the refusal is %v", err)
	}
	daemons[2].remove()
	if err := daemons[1].ask(t.Context(), 1); err != nil {
		t.Errorf("after a removal on another node: %v", err)
	}
}

func TestThrowawaysWithinAShareNeedNoAPIServer(t *testing.T) {
	s := newServer(1000)
	d := startNode(t, s, "node")
	if err := d.ask(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	s.mu.Lock()
	s.away = true
	s.mu.Unlock()
	// Until the watch has brought the share, the node does not count on it.
	for d.ask(t.Context(), 1) != nil {
		time.Sleep(time.Millisecond)
	}
	for range 100 {
		if err := d.ask(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
	}
	if err := d.ask(t.Context(), 100); !problem.Is(err, problem.Unavailable) {
		t.Errorf("beyond the share: %v", err)
	}

	// What has not been needed for a whole period goes back.
	s.mu.Lock()
	s.away, d.used = false, 3
	s.mu.Unlock()
	if err := errors.Join(d.ask(t.Context(), 0), d.ask(t.Context(), 0)); err != nil {
		t.Fatal(err)
	}
	now, _ := s.Get(t.Context(), "web", metav1.GetOptions{})
	if left, _, _ := unstructured.NestedInt64(now.Object, "status", "shares", "node", "workspaces"); left != 3 {
		t.Errorf("the node keeps %d", left)
	}
}
