package router

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const firstToken = "the-first-token-of-the-tests"

// A world is real routers, over simulated nodes and an API server in memory.
type world struct {
	t   testing.TB
	ctx context.Context
	api *fakeAPI
	// objects is how the nodes and the test reach the API server.
	objects              *cluster.Cluster
	serverTLS, clientTLS *tls.Config
	nodes                []*simNode
	routers              []*testRouter
}

type testRouter struct {
	*Router
	world  *world
	server *httptest.Server
	// api has the first token.
	api *client.Client
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func failsWith(t testing.TB, code problem.Code, err error) {
	t.Helper()
	if err == nil || sessionproto.Problem(err).Code != code {
		t.Errorf("got %v, want the code %s", err, code)
	}
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func newWorld(t testing.TB, nodes, routers int) *world {
	dir := t.TempDir()
	pair, err := auth.SelfSigned(dir+"/crt", dir+"/key", "test", "127.0.0.1")
	must(t, err)
	w := &world{t: t, ctx: t.Context(), api: &fakeAPI{kinds: map[string]*fakeKind{}}}
	w.serverTLS, w.clientTLS = &tls.Config{Certificates: []tls.Certificate{pair}}, &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	w.clientTLS.RootCAs.AddCert(pair.Leaf)
	w.objects = cluster.New(w.api, "test")
	for i := range nodes {
		w.addNode(fmt.Sprint("node-", i))
	}
	for range routers {
		c := cluster.New(w.api, "test")
		r := &testRouter{world: w, server: httptest.NewUnstartedServer(nil)}
		r.Router = newRouter(w.ctx, c, layout.Home(t.TempDir()), func() *tls.Config { return w.clientTLS }, func() string { return firstToken }, slog.New(slog.DiscardHandler))
		c.Watch(w.ctx)
		must(t, c.AwaitSync(w.ctx))
		r.server.Config, r.server.TLS = r.Router.server(r.handler()), w.serverTLS
		r.server.StartTLS()
		t.Cleanup(r.kill)
		r.api = r.as(firstToken)
		w.routers = append(w.routers, r)
	}
	return w
}

func (r *testRouter) kill() {
	r.server.Listener.Close()
	r.server.CloseClientConnections()
	r.shared.catchUp()
}

func (r *testRouter) as(token string) *client.Client {
	c, err := client.New(client.Options{Host: r.server.URL, Token: token, TLS: r.world.clientTLS})
	must(r.world.t, err)
	return c
}

func (r *testRouter) token(name string, scope api.Scope) string {
	token, err := r.api.CreateToken(r.world.ctx, api.TokenRequest{Name: name, Scope: scope})
	must(r.world.t, err)
	return token.Secret
}

func (w *world) node(name string) *simNode {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *simNode) bool { return n.name == name })]
}

func (w *world) count() (all int) {
	for _, n := range w.nodes {
		all += len(n.list())
	}
	return all
}

func (w *world) create(c *client.Client, req api.CreateRequest) api.Workspace {
	w.t.Helper()
	made, err := c.Create(w.ctx, req)
	must(w.t, err)
	return made
}

// createOn makes a lasting workspace there, and waits until the routers have seen its object.
func (w *world) createOn(node int, name string) api.Workspace {
	made, err := w.nodes[node].create(new(http.Request), api.CreateRequest{Name: name})
	must(w.t, err)
	for _, r := range w.routers {
		eventually(w.t, "the object is seen", func() bool { return r.cluster.Workspaces.Get(name) != nil })
	}
	return made
}

// move does what two nodes do, in their order.
func (w *world) move(made api.Workspace, from, to *simNode) {
	_, err := w.objects.Workspaces.Edit(w.ctx, made.Name, func(o *cluster.Workspace) error {
		o.Spec.NodeName, o.Status.Node = to.name, to.name
		return nil
	})
	must(w.t, err)
	from.edit(func() { from.drop(made.Name) })
	to.edit(func() { to.put(made) })
}
