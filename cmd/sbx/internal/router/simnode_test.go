package router

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/desk"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// A simNode has a real desk and real TLS. Its workspaces are entries in a map.
type simNode struct {
	*world
	name   string
	server *httptest.Server

	mu         sync.Mutex
	workspaces map[string]api.Workspace
	snapshots  []api.Snapshot
	leases     map[string]int
	leaseOf    map[string]string // by workspace
	replies    map[string]api.Workspace
	watchers   map[chan api.Event]bool
	full       bool
	made       int
	// last is the last create that it was sent.
	last api.CreateRequest
}

func (w *world) addNode(name string) *simNode {
	n := &simNode{
		world: w, name: name, workspaces: map[string]api.Workspace{}, leases: map[string]int{}, leaseOf: map[string]string{},
		replies: map[string]api.Workspace{}, watchers: map[chan api.Event]bool{},
	}
	mux := http.NewServeMux()
	simRoute(mux, "GET /v1/workspaces", func(r *http.Request, _ none) ([]api.Workspace, error) { return daemon.Page(r, n.list()) })
	simRoute(mux, "POST /v1/workspaces", n.create)
	simRoute(mux, "GET /v1/snapshots", func(r *http.Request, _ none) ([]api.Snapshot, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		return daemon.Page(r, n.snapshots)
	})
	simRoute(mux, "POST /v1/library/{verb}", func(*http.Request, api.LibraryRequest) (none, error) {
		return none{}, problem.New(problem.Conflict, "no store is set")
	})
	simRoute(mux, "POST "+cluster.SyncPath, func(*http.Request, none) (none, error) { return none{}, nil })
	mux.HandleFunc("POST /v1/leases/{name}", n.lease)
	mux.HandleFunc("POST /v1/uploads/{name}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = json.NewEncoder(flushing{w}).Encode(api.Upload{Path: "/uploads/on/" + name})
		<-r.Context().Done()
	})
	mux.HandleFunc("GET /v1/events", n.events)
	mux.HandleFunc("/v1/workspaces/{name}", n.onWorkspace)
	mux.HandleFunc("/v1/workspaces/{name}/{verb}", n.onWorkspace)
	n.server = httptest.NewUnstartedServer(desk.New(mux))
	n.server.TLS, n.server.Config.ErrorLog = w.serverTLS, slog.NewLogLogger(slog.DiscardHandler, 0)
	n.server.StartTLS()
	w.t.Cleanup(n.kill)
	_, err := w.objects.Leases.Create(w.ctx, n.renewed(&cluster.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	must(w.t, err)
	w.nodes = append(w.nodes, n)
	return n
}

func (n *simNode) kill() {
	n.server.Listener.Close()
	n.server.CloseClientConnections()
}

func (n *simNode) renewed(l *cluster.Lease) *cluster.Lease {
	count := len(n.list())
	report, _ := json.Marshal(cluster.Report{
		Address: n.server.Listener.Addr().String(), CPUs: 64, MemoryBytes: 256 * units.GiB, FreeMemoryBytes: 256*units.GiB - int64(count)*64*units.MiB,
		FreeDiskBytes: units.TiB, Workspaces: count, Running: count,
	})
	cluster.Annotate(l, cluster.ReportAnnotation, string(report))
	l.Spec.LeaseDurationSeconds, l.Spec.RenewTime = 3600, metav1.NowMicro()
	return l
}

func simRoute[Request, Result any](mux *http.ServeMux, pattern string, do func(*http.Request, Request) (Result, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { simAnswer(w, r, do) })
}

func simAnswer[Request, Result any](w http.ResponseWriter, r *http.Request, do func(*http.Request, Request) (Result, error)) {
	var req Request
	if err := daemon.Decode(w, r, &req); err != nil {
		daemon.Refuse(w, err)
		return
	}
	daemon.Answer(slog.New(slog.DiscardHandler), w, r, func(context.Context) (Result, error) {
		if err := r.Context().Err(); err != nil {
			return *new(Result), err
		}
		return do(r, req)
	})
}

func (n *simNode) list() []api.Workspace {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.workspaces))
}

func (n *simNode) edit(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// put and drop are for the holder of mu.
func (n *simNode) put(w api.Workspace) {
	n.workspaces[w.Name] = w
	for watcher := range n.watchers {
		watcher <- api.Event{Type: api.EventWorkspace, Name: w.Name, Workspace: &w}
	}
}

func (n *simNode) drop(name string) {
	delete(n.workspaces, name)
	delete(n.leaseOf, name)
	for watcher := range n.watchers {
		watcher <- api.Event{Type: api.EventWorkspaceRemoved, Name: name}
	}
}

func (n *simNode) create(r *http.Request, req api.CreateRequest) (api.Workspace, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.last = req
	key := r.Header.Get(sessionproto.KeyHeader)
	w := api.Workspace{Name: cmp.Or(req.Name, fmt.Sprintf("box-%d-%s", n.made, cluster.Tag(n.name))), ID: rand.Text(), State: api.Running, Labels: req.Labels}
	switch first, repeated := n.replies[key]; {
	case repeated && key != "":
		return first, nil
	case n.workspaces[w.Name].ID != "":
		return w, nameTaken(w.Name)
	case n.full:
		return w, problem.New(problem.NoRoom, "%s is full", n.name)
	case req.Lease != "" && n.leases[req.Lease] == 0:
		return w, problem.New(problem.Conflict, "nobody holds the lease on %s", n.name)
	case req.Lease != "":
		n.leaseOf[w.Name] = req.Lease
	default:
		who, _ := principal.Read(r.Header)
		o := &cluster.Workspace{ObjectMeta: metav1.ObjectMeta{Name: cluster.WorkspaceName(who.Tenant, w.Name)}}
		o.Spec.NodeName, o.Status.Node, o.Status.ID, o.Status.State, o.Status.Labels = n.name, n.name, w.ID, w.State, w.Labels
		if _, err := n.objects.Workspaces.Create(n.ctx, o); err != nil {
			return w, err
		}
	}
	n.made++
	n.replies[key] = w
	n.put(w)
	return w, nil
}

func (n *simNode) lease(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("name")
	n.edit(func() { n.leases[id]++ })
	_, _ = w.Write([]byte("{}\n"))
	<-r.Context().Done()
	n.edit(func() {
		if n.leases[id]--; n.leases[id] == 0 {
			delete(n.leases, id)
			for name, lease := range n.leaseOf {
				if lease == id {
					n.drop(name)
				}
			}
		}
	})
}

func (n *simNode) events(w http.ResponseWriter, r *http.Request) {
	watcher := make(chan api.Event, 1000)
	n.edit(func() {
		for _, w := range n.workspaces {
			watcher <- api.Event{Type: api.EventWorkspace, Name: w.Name, Workspace: &w}
		}
		watcher <- api.Event{Type: api.EventSynced}
		n.watchers[watcher] = true
	})
	defer n.edit(func() { delete(n.watchers, watcher) })
	for {
		select {
		case e := <-watcher:
			_ = json.NewEncoder(flushing{w}).Encode(e)
		case <-r.Context().Done():
			return
		}
	}
}

func (n *simNode) onWorkspace(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	var found api.Workspace
	if n.edit(func() { found = n.workspaces[name] }); found.ID == "" {
		if o, err := n.objects.Workspaces.Fetch(n.ctx, name); err == nil {
			w.Header().Set(cluster.NodeHeader, o.Node())
			w = withStatus{w, http.StatusMisdirectedRequest}
		}
		daemon.Refuse(w, names.NoWorkspace(name))
		return
	}
	switch r.PathValue("verb") {
	case "dial":
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n{}\n", sessionproto.Upgrade)
		count, _ := io.Copy(io.Discard, conn)
		fmt.Fprintf(conn, "%s read %d", n.name, count)
	case "file":
		count, _ := io.Copy(io.Discard, r.Body)
		simAnswer(w, r, func(*http.Request, none) (api.FileInfo, error) {
			return api.FileInfo{Path: fmt.Sprintf("%s read %d", n.name, count)}, nil
		})
	case "snapshots":
		simAnswer(w, r, func(_ *http.Request, req api.SnapshotRequest) (api.Snapshot, error) {
			made := api.Snapshot{Name: req.Name, CreatedAt: time.Now()}
			n.edit(func() { n.snapshots = append(n.snapshots, made) })
			return made, nil
		})
	default:
		simAnswer(w, r, func(*http.Request, none) (api.Workspace, error) { return found, nil })
	}
}
