package router

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func TestACreateGoesOnFromFullSilentAndDrainingNodes(t *testing.T) {
	w := newWorld(t, 4, 1)
	r := w.routers[0]
	w.nodes[0].edit(func() { w.nodes[0].full = true })
	w.nodes[1].kill()
	must(t, r.markDraining(w.ctx, "node-2", true))
	for range 8 {
		equal(t, "the node", w.create(r.api, api.CreateRequest{}).Node, "node-3")
	}
	w.nodes[3].edit(func() { w.nodes[3].full = true })
	_, err := r.api.Create(w.ctx, api.CreateRequest{})
	failsWith(t, problem.NoRoom, err)
	must(t, r.api.Undrain(w.ctx, "node-2"))
	equal(t, "the node after the drain", w.create(r.api, api.CreateRequest{}).Node, "node-2")
}

func TestAQuotaIsNotAFullNode(t *testing.T) {
	err := quota.Fit("a", api.Resources{Workspaces: 1}, api.Resources{Workspaces: 1}, api.Resources{Workspaces: 1})
	failsWith(t, problem.NoRoom, err)
	equal(t, "whether the node lacks room", lacksRoom(err), false)
}

func TestALeaseFollowsItsCreatesAcrossRoutersAndNodes(t *testing.T) {
	w := newWorld(t, 4, 2)
	a, b := w.routers[0], w.routers[1]
	w.api.set(true, false)
	held, release := context.WithCancel(w.ctx)
	defer release()
	id, err := a.api.Lease(held)
	must(t, err)
	nodes := map[string]bool{}
	for i := range 12 {
		made, err := b.api.Create(sessionproto.WithHint(w.ctx, sessionproto.AnyNameHeader, "1"), api.CreateRequest{Lease: id, Name: fmt.Sprint("run-", i)})
		must(t, err)
		nodes[made.Node] = true
	}
	equal(t, "the nodes in use", len(nodes), 4)

	keyed := client.WithIdempotencyKey(w.ctx, "job")
	first, err := a.api.Create(keyed, api.CreateRequest{Lease: id})
	must(t, err)
	for range 4 {
		again, err := b.api.Create(keyed, api.CreateRequest{Lease: id})
		must(t, err)
		equal(t, "the repeat", again.ID, first.ID)
	}

	named := w.create(a.api, api.CreateRequest{Lease: id, Name: "mine"})
	found, err := b.api.Get(w.ctx, "mine")
	must(t, err)
	equal(t, "the node of a throwaway with no tag", found.Node, named.Node)
	for _, lease := range []string{id, id, "", ""} {
		_, err = b.api.Create(w.ctx, api.CreateRequest{Lease: lease, Name: "mine"})
		failsWith(t, problem.Exists, err)
	}
	_, err = b.api.Create(w.ctx, api.CreateRequest{Lease: "unheld"})
	failsWith(t, problem.Conflict, err)

	b.kill()
	equal(t, "the workspaces", w.count(), 14)
	release()
	eventually(t, "the throwaways are removed", func() bool { return w.count() == 0 })
	// The connections that held the lease carry these.
	w.api.set(false, false)
	for range 8 {
		w.create(a.api, api.CreateRequest{})
	}
}

func TestALeaseOutlastsItsRouter(t *testing.T) {
	w := newWorld(t, 3, 2)
	a, b := w.routers[0], w.routers[1]
	hold := func(r *testRouter) io.ReadCloser {
		req, _ := http.NewRequestWithContext(w.ctx, http.MethodPost, r.server.URL+"/v1/leases/one", nil)
		req.Header.Set("Authorization", "Bearer "+firstToken)
		reply, err := (&http.Transport{TLSClientConfig: w.clientTLS}).RoundTrip(req)
		must(t, err)
		return reply.Body
	}
	first := hold(a)
	for range 6 {
		w.create(b.api, api.CreateRequest{Lease: "one"})
	}
	a.drain()
	_, _ = io.Copy(io.Discard, first)
	defer hold(b).Close()
	for _, n := range w.nodes {
		eventually(t, "the next router holds it on "+n.name, func() (twice bool) {
			n.edit(func() { twice = n.leases["one"] == 2 })
			return twice
		})
	}
	equal(t, "the workspaces", w.count(), 6)
}

func TestUploadsMeetTheirCreate(t *testing.T) {
	w := newWorld(t, 4, 2)
	first, err := w.routers[0].api.Stage(w.ctx, "one", t.TempDir())
	must(t, err)
	for i := range 4 {
		second, err := w.routers[1].api.Stage(sessionproto.WithHint(w.ctx, sessionproto.BesideHeader, "upload:"+first), fmt.Sprint("more", i), t.TempDir())
		must(t, err)
		n := w.node(w.create(w.routers[i%2].api, api.CreateRequest{Repo: first + "/sub", Image: second}).Node)
		n.edit(func() {
			equal(t, "the paths", n.last.Repo+" "+n.last.Image, "/uploads/on/"+n.name+"/sub /uploads/on/"+n.name)
		})
	}
}

func TestOneOfTwoSnapshotsOfOneNameWins(t *testing.T) {
	w := newWorld(t, 4, 2)
	w.createOn(0, "a")
	w.createOn(1, "b")
	for round := range 10 {
		name := fmt.Sprint("ready", round)
		var racing sync.WaitGroup
		var errs [2]error
		for i, workspace := range []string{"a", "b"} {
			racing.Go(func() { _, errs[i] = w.routers[i].api.Snapshot(w.ctx, workspace, api.SnapshotRequest{Name: name}) })
		}
		racing.Wait()
		winner := slices.Index(errs[:], nil)
		if winner < 0 {
			t.Fatal(errs)
		}
		failsWith(t, problem.Exists, errs[1-winner])
		// There is no store to bring it through.
		equal(t, "the node of a create from it", w.create(w.routers[0].api, api.CreateRequest{From: name}).Node, w.nodes[winner].name)
	}
}
