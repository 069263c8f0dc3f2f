package router

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func TestEveryRouteHasARule(t *testing.T) {
	r := new(Router)
	rules := r.rules()
	for _, op := range daemon.Operations() {
		if r.findRule(rules, op) == nil {
			t.Errorf("%s (%s) has no rule in rules.go", op.ID, op.Pattern)
		}
		// Only the owner may call these on a node, and no token is the owner there.
		if rules[op.ID] == nil && op.Access&principal.OwnerOnly != 0 {
			t.Errorf("%s (%s) would be refused by every node: give it a rule in rules.go", op.ID, op.Pattern)
		}
		delete(rules, op.ID)
	}
	for id := range rules {
		t.Errorf("the rule for %s has no route", id)
	}
}

// A node judges what it is sent, so only what the router does on a token's behalf can overstep.
func TestNarrowTokensAreRefusedWhatTheRouterAnswersItself(t *testing.T) {
	w := newWorld(t, 1, 1)
	r := w.routers[0]
	_, err := r.api.CreateTenant(w.ctx, api.TenantRequest{Name: "acme"})
	must(t, err)
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: w.clientTLS}}
	rules := r.rules()
	for name, scope := range map[string]api.Scope{"plain": {}, "tenant": {Tenant: "acme"}, "reader": {ReadOnly: true}, "held": {Workspace: "a"}} {
		token, refused := r.token(name, scope), 0
		for _, op := range daemon.Operations() {
			if op.Public || rules[op.ID] == nil || op.Access.Check(principal.Principal{Token: name, Scope: scope}) == nil {
				continue
			}
			method, path, _ := strings.Cut(op.Pattern, " ")
			req, err := http.NewRequestWithContext(w.ctx, method, r.server.URL+strings.ReplaceAll(path, "{name}", "a"), nil)
			must(t, err)
			req.Header.Set("Authorization", "Bearer "+token)
			reply, err := web.Do(req)
			must(t, err)
			reply.Body.Close()
			if refused++; reply.StatusCode != http.StatusForbidden {
				t.Errorf("the token %s got %s for %s", name, reply.Status, op.Pattern)
			}
		}
		if refused < 10 {
			t.Errorf("only %d routes were tried with the token %s", refused, name)
		}
	}
}

func TestATokenWorksAtOnceAndEndsOnEveryRouter(t *testing.T) {
	w := newWorld(t, 1, 2)
	a, b := w.routers[0], w.routers[1]
	w.createOn(0, "box")
	_, err := b.as("wrong").List(w.ctx)
	failsWith(t, problem.Unauthorized, err)

	w.api.set(false, true)
	c := b.as(a.token("ci", api.Scope{}))
	session, err := c.Dial(w.ctx, "box", 80)
	must(t, err)
	w.api.set(false, false)
	must(t, a.api.RemoveToken(w.ctx, "ci"))
	_, _ = io.Copy(io.Discard, session)
	_, err = c.List(w.ctx)
	failsWith(t, problem.Unauthorized, err)

	brief, err := a.api.CreateToken(w.ctx, api.TokenRequest{Name: "brief", LifetimeMS: 300})
	must(t, err)
	if session, err = b.as(brief.Secret).Dial(w.ctx, "box", 80); err == nil {
		_, _ = io.Copy(io.Discard, session)
	}
	_, err = b.as(brief.Secret).List(w.ctx)
	failsWith(t, problem.Unauthorized, err)
}

func TestTenantsHaveTheirOwnNamesAndSecrets(t *testing.T) {
	w := newWorld(t, 1, 2)
	a, b := w.routers[0], w.routers[1]
	_, err := a.api.CreateTenant(w.ctx, api.TenantRequest{Name: "acme"})
	must(t, err)
	acme := b.as(a.token("theirs", api.Scope{Tenant: "acme"}))
	w.create(acme, api.CreateRequest{Name: "web"})
	_, err = a.api.Get(w.ctx, "acme.web")
	failsWith(t, problem.Invalid, err)
	_, err = acme.SetSecret(w.ctx, "KEY", "a value that is long enough")
	must(t, err)
	for c, want := range map[*client.Client]int{a.api: 0, a.api.AsTenant("acme"): 1, acme: 1} {
		all, err := c.Secrets(w.ctx)
		must(t, err)
		equal(t, "the secrets", len(all), want)
	}
	_, err = acme.AsTenant("other").Secrets(w.ctx)
	failsWith(t, problem.Forbidden, err)

	must(t, w.api.kinds["tenants"].Delete(w.ctx, "acme", metav1.DeleteOptions{}))
	eventually(t, "the token goes with its tenant", func() bool {
		_, err := acme.Secrets(w.ctx)
		return err != nil && sessionproto.Problem(err).Code == problem.Unauthorized
	})
}

func TestACallFollowsAWorkspaceThatTheWatchHasNotSeenMove(t *testing.T) {
	w := newWorld(t, 3, 2)
	made := w.createOn(0, "box")
	w.api.set(false, true)
	w.move(made, w.nodes[0], w.nodes[1])
	c := w.routers[0].api
	info, err := c.StoreFile(w.ctx, "box", "f", bytes.NewReader(make([]byte, 3<<20)), nil, client.FileOptions{})
	must(t, err)
	equal(t, "the upload", info.Path, "node-1 read 3145728")
	session, err := c.Dial(w.ctx, "box", 80)
	must(t, err)
	fmt.Fprint(session, "hello")
	must(t, session.(streams.Stream).CloseWrite())
	said, err := io.ReadAll(session)
	must(t, err)
	equal(t, "the answer after a half close", string(said), "node-1 read 5")

	fresh := w.create(c, api.CreateRequest{Name: "fresh"})
	found, err := w.routers[1].api.Get(w.ctx, "fresh")
	must(t, err)
	equal(t, "its node, by a fetch", found.Node, fresh.Node)
	w.api.set(true, true)
	found, err = w.routers[1].api.Get(w.ctx, "fresh")
	must(t, err)
	equal(t, "its node, with no API server", found.Node, fresh.Node)
	_, err = c.Get(w.ctx, "absent")
	failsWith(t, problem.NotFound, err)
}

func TestAListIsPagedAndKeepsASilentNodesWorkspaces(t *testing.T) {
	w := newWorld(t, 3, 1)
	r := w.routers[0]
	for i, name := range []string{"e", "a", "d", "b", "c"} {
		w.createOn(i%3, name)
	}
	w.nodes[1].kill()
	var notices []string
	all, err := r.api.WithProgress(func(p api.Progress) { notices = append(notices, p.Notice) }).List(w.ctx)
	must(t, err)
	var got []string
	for _, one := range all {
		got = append(got, one.Name+"@"+one.Node+":"+one.Problem)
	}
	equal(t, "the list", strings.Join(got, ","), "a@node-1:its node node-1 does not answer,b@node-0:,c@node-1:its node node-1 does not answer,d@node-2:,e@node-0:")
	equal(t, "the notices", strings.Join(notices, ";"), "there is no answer from node-1, so this may be incomplete")
	_, err = r.api.Pause(w.ctx, "a")
	failsWith(t, problem.Unavailable, err)
	_, err = r.as(r.token("held", api.Scope{Workspace: "b"})).Get(w.ctx, "a")
	failsWith(t, problem.NotFound, err)

	// More than a page, on one node and in all.
	w.nodes[0].edit(func() {
		for i := range sessionproto.MaxPage + 1 {
			w.nodes[0].snapshots = append(w.nodes[0].snapshots, api.Snapshot{Name: fmt.Sprint("s", i), CreatedAt: time.Unix(int64(2*i), 0)})
		}
	})
	w.nodes[2].edit(func() {
		w.nodes[2].snapshots = []api.Snapshot{{Name: "s0", CreatedAt: time.Unix(0, 0)}, {Name: "odd", CreatedAt: time.Unix(1, 0)}}
	})
	snapshots, err := r.api.Snapshots(w.ctx)
	must(t, err)
	equal(t, "the snapshots", len(snapshots), sessionproto.MaxPage+2)
	equal(t, "their order", snapshots[1].Name+" "+snapshots[len(snapshots)-1].Name, "odd s10000")
}

func TestEventsSyncOnceAndAMoveIsNoRemoval(t *testing.T) {
	w := newWorld(t, 3, 1)
	made := w.createOn(0, "box")
	w.createOn(2, "stranded")
	w.nodes[2].kill()
	next, stop := iter.Pull2(w.routers[0].api.Events(w.ctx, api.EventsRequest{}))
	defer stop()
	expect := func(want string) {
		t.Helper()
		e, err, _ := next()
		must(t, err)
		got := string(e.Type) + " " + e.Name
		if e.Workspace != nil {
			got += "@" + e.Workspace.Node + ":" + e.Workspace.Problem
		}
		equal(t, "the event", got, want)
	}
	expect("workspace box@node-0:")
	expect("workspace stranded@node-2:its node node-2 does not answer")
	expect("synced ")

	w.api.set(false, true)
	w.move(made, w.nodes[0], w.nodes[1])
	w.nodes[0].edit(func() { w.nodes[0].put(api.Workspace{Name: "marker"}) })
	expect("workspace marker@node-0:")
	w.api.set(false, false)
	expect("workspace box@node-1:")

	w.nodes[1].edit(func() { w.nodes[1].drop("box") })
	must(t, w.api.kinds["workspaces"].Delete(w.ctx, "box", metav1.DeleteOptions{}))
	expect("workspace_removed box")
}

func TestADrainedRouterLetsASessionFinish(t *testing.T) {
	w := newWorld(t, 1, 1)
	r := w.routers[0]
	w.createOn(0, "box")
	session, err := r.api.Dial(w.ctx, "box", 80)
	must(t, err)
	finished := make(chan struct{})
	go func() {
		r.finish(r.server.Config, time.Hour)
		close(finished)
	}()
	<-r.draining.Done()
	fmt.Fprint(session, "late")
	must(t, session.(streams.Stream).CloseWrite())
	said, _ := io.ReadAll(session)
	equal(t, "the answer", string(said), "node-0 read 4")
	<-finished
}

func TestTheRoutersOwnClientReachesATenant(t *testing.T) {
	w := newWorld(t, 2, 1)
	c, err := w.routers[0].Client("acme")
	must(t, err)
	w.create(c, api.CreateRequest{Name: "web"})
	_, err = w.objects.Workspaces.Fetch(w.ctx, "acme.web")
	must(t, err)
}

func TestChangedFilesAreReadAgain(t *testing.T) {
	dir, log := t.TempDir(), slog.New(slog.DiscardHandler)
	crt, key, token := dir+"/crt", dir+"/key", dir+"/token"
	_, err := auth.SelfSigned(crt, key, "first", "a.test")
	must(t, err)
	must(t, os.WriteFile(token, []byte("short\n"), 0o600))
	_, err = adminToken(log, token)
	failsWith(t, problem.Invalid, err)
	must(t, os.WriteFile(token, []byte("\ufeff"+firstToken+"\r\n"), 0o600))
	admin, err := adminToken(log, token)
	must(t, err)
	equal(t, "the token", admin(), firstToken)
	config, err := serverTLS(log, crt, key)
	must(t, err)

	must(t, os.WriteFile(token, nil, 0o600))
	_, err = auth.SelfSigned(crt, key, "second", "b.test")
	must(t, err)
	eventually(t, "the new certificate is shown", func() bool {
		pair, _ := config.GetCertificate(nil)
		return pair.Leaf.Subject.CommonName == "second"
	})
	equal(t, "the token, while its file is empty", admin(), firstToken)
}

func TestADrainGivesUpOnAMoveWhoseProblemComesAndGoes(t *testing.T) {
	r := newWorld(t, 2, 1).routers[0]
	seen, box := map[string]*trouble{}, cluster.Remainder{Kind: "workspace", Name: "box", Moves: true}
	look := func(problem string) string {
		box.Problem = problem
		moving, hopeful := r.stillMoving("node-0", []cluster.Remainder{box}, seen)
		return fmt.Sprint(moving[0].Problem, " ", hopeful)
	}
	equal(t, "at first", look(""), " true")
	equal(t, "at its first problem", look("no room"), "no room true")
	seen["box"].since = time.Now().Add(-time.Hour)
	equal(t, "between two tries", look(""), "no room false")
}
