package router

import (
	"fmt"
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func TestAHeldTokenCannotTellWhatItMayNotSeeFromWhatIsNotThere(t *testing.T) {
	w := newWorld(t, 2, 1)
	r := w.routers[0]
	w.createOn(0, "box")
	w.nodes[1].edit(func() { w.nodes[1].snapshots = []api.Snapshot{{Name: "taken"}} })
	_, err := w.objects.Workspaces.Create(w.ctx, &cluster.Workspace{ObjectMeta: metav1.ObjectMeta{Name: "unplaced"}})
	must(t, err)
	_, err = r.as(r.token("labelled", api.Scope{Label: "team=a"})).Pause(w.ctx, "unplaced")
	failsWith(t, problem.NotFound, err)

	held := r.as(r.token("held", api.Scope{Workspace: "mine"}))
	for _, name := range []string{"absent", "box", "unplaced"} {
		_, err := held.Snapshot(w.ctx, name, api.SnapshotRequest{Name: "taken"})
		failsWith(t, problem.NotFound, err)
	}
}

func TestOnlyAFirstForkRemovesChildrenThatCannotStart(t *testing.T) {
	for _, repeat := range []bool{false, true} {
		w := newWorld(t, 1, 1)
		children := []api.Workspace{w.createOn(0, "worked-in"), {Name: "absent"}}
		removed := false
		n, serve := w.nodes[0], w.nodes[0].server.Config.Handler
		n.server.Config.Handler = http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
			n.edit(func() { removed = removed || r.Method == http.MethodDelete })
			serve.ServeHTTP(reply, r)
		})
		_, err := w.routers[0].spill(w.ctx, principal.Principal{}, n.name, children, repeat)
		failsWith(t, problem.NotFound, err)
		n.edit(func() { equal(t, fmt.Sprint("removed, with repeat ", repeat), removed, !repeat) })
	}
}
