package workspace

import (
	"crypto/ed25519"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func (h *fakeHost) grantKey(workspaces ...string) {
	public, _, err := ed25519.GenerateKey(nil)
	h.must(err)
	key, err := ssh.NewPublicKey(public)
	h.must(err)
	h.must(errorOf(h.manager.Grants().Add(api.KeyRequest{PublicKeys: string(ssh.MarshalAuthorizedKey(key)), Workspaces: workspaces})))
}

// lineage gives each fork's parent, each snapshot's workspace and each key's workspaces.
func (h *fakeHost) lineage() string {
	var all []string
	workspaces, err := h.manager.List()
	h.must(err)
	for _, w := range workspaces {
		if w.Parent != "" {
			all = append(all, w.Name+"<"+w.Parent)
		}
	}
	snapshots, err := h.manager.Snapshots().List()
	h.must(err)
	for _, s := range snapshots {
		all = append(all, "@"+s.Name+"<"+s.Workspace)
	}
	keys, err := h.manager.Grants().List()
	h.must(err)
	for _, key := range keys {
		all = append(all, fmt.Sprint(key.Workspaces))
	}
	return strings.Join(all, " ")
}

// audited gives the targets of one kind of event.
func (h *fakeHost) audited(name string, kind api.AuditKind) (targets []string) {
	h.must(h.manager.Audit(h.t.Context(), name, time.Time{}, false, func(events []api.AuditEvent) error {
		for _, e := range events {
			if e.Kind == kind {
				targets = append(targets, e.Target)
			}
		}
		return nil
	}))
	return targets
}

func expect[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("%s: got %v, want %s", what, got, want)
	}
}

func TestAllThatHasTheNameFollowsARenameAtAnyStep(t *testing.T) {
	h, name, ended := newFakeHost(t), "n0", map[bool]int{}
	h.do("create n0", "snapshot n0 s", "fork n0 f")
	h.grantKey("n0", "other")
	h.must(errorOf(h.manager.AddForwards(t.Context(), name, api.ForwardRequest{Ports: []api.PortPair{{Port: 80}}})))
	t.Cleanup(func() { h.manager.forwarders.end(name) })
	for _, what := range faults {
		for step, struck := 0, what; struck != ""; step++ {
			h.do("start " + name)
			next, daemon := fmt.Sprint("n", ended[true]+1), h.manager
			var err error
			struck, err = h.run(h.operation("rename "+name+" "+next).run, what, step)
			if daemon != h.manager {
				daemon.forwarders.end(name)
				daemon.forwarders.end(next)
				h.manager.KeepForwards()
			} else if err != nil {
				h.must(h.manager.finishRenames(t.Context())) // as within minutes
			}
			at, renamed := fmt.Sprintf("after %q at step %d (%v)", struck, step, err), h.manager.exists(next)
			if ended[renamed]++; renamed == h.manager.exists(name) || err == nil && !renamed {
				t.Fatalf("%s, the new name exists: %v", at, renamed)
			}
			if renamed {
				expect(t, at, h.manager.RenamedFrom(name), "["+next+"]")
				name = next
			}
			expect(t, at, h.lineage(), fmt.Sprintf("f-1<%s f-2<%[1]s @s<%[1]s [%[1]s other]", name))
			expect(t, at, h.audited(name, api.AuditSnapshot), "[s]")
			expect(t, at, len(h.audited(name, api.AuditRenamed)), fmt.Sprint(ended[true]))
			forwards, _ := h.manager.Forwards()
			expect(t, at, len(forwards) == 1 && forwards[0].Workspace == name, "true")
		}
	}
	if t.Log(ended); ended[false] == 0 {
		t.Error("no fault came before the commit")
	}
}

func TestARenameTakesNothingFromANamesake(t *testing.T) {
	h := newFakeHost(t)
	reach := func(name, host string) {
		h.manager.audit(name).Record(api.AuditEvent{Kind: api.AuditAllowed, Target: host})
	}
	h.do("create api", "fork api try", "snapshot api first", "snapshot try-1 second")
	reach("api", "old.example.com")
	reach("try-1", "new.example.com")
	h.do("rm api", "rename try-1 api")
	expect(t, "the log of the name", h.audited("api", api.AuditSnapshot), "[first second]")
	report, err := h.manager.Egress("api")
	h.must(err)
	h.must(h.manager.Audit(t.Context(), "api", time.Time{}, false, func(events []api.AuditEvent) error {
		for _, e := range events {
			if e.Kind == api.AuditAllowed {
				expect(t, "who reached "+e.Target, e.FormerName, map[string]string{"new.example.com": "try-1"}[e.Target])
			}
		}
		return nil
	}))
	expect(t, "the proposal", report.Proposal, "[new.example.com]")

	h.do("rename api web")
	expect(t, "the lineage", h.lineage(), "try-2<api web<api @first<api @second<web")
	expect(t, "the new log", h.audited("web", api.AuditSnapshot), "[second]")
	h.do("rename web try-1")
	expect(t, "the log of a name that it had", h.audited("try-1", api.AuditRenamed), "[api web try-1]")
	expect(t, "its events", h.audited("try-1", api.AuditSnapshot), "[second]")
	expect(t, "the advice", problem.From(errorOf(h.manager.Get("web"))).Hint, "it is now named try-1")

	// A removed fork follows too.
	h.do("undelete api", "rm try-2", "rename api old", "undelete try-2")
	expect(t, "the lineage", h.lineage(), "try-1<old try-2<old @first<old @second<try-1")
}

func TestForksOfAnOlderSbxFollowARename(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a", "fork a early", "rm-force a", "create a", "fork a late", "rm-force early-2", "rm-force late-2")
	for _, name := range []string{"early-1", "late-1"} {
		r, err := readRecord(h.home.Workspace(name))
		h.must(err)
		r.ParentID = ""
		h.must(r.write(h.home.Workspace(name)))
	}
	h.do("rename a b", "rename b c")
	expect(t, "the lineage", h.lineage(), "early-1<a late-1<c")
}

func TestRenamesThatAreRefused(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a", "create b", "rename a a")
	guest := h.guestIn(h.home.Workspace("a"))
	for line, code := range map[string]problem.Code{"rename a b": problem.Exists, "rename a B": problem.Invalid, "rename a ../c": problem.Invalid, "rename c d": problem.NotFound} {
		expect(t, line, problem.Is(h.operation(line).run(), code), "true")
	}
	h.must(os.MkdirAll(h.home.SSH(), 0o700))
	h.must(os.WriteFile(h.home.SSHGrants(), []byte("damaged"), 0o600))
	h.restartDaemon()
	expect(t, "with damaged grants", problem.Is(h.operation("rename a c").run(), problem.Conflict), "true")
	expect(t, "the guest was left alone", h.guestIn(h.home.Workspace("a")) == guest, "true")
}

func TestAThrowawayCannotBeRenamedOutOfItsLease(t *testing.T) {
	h := newFakeHost(t)
	release, err := h.manager.HoldLease("lease")
	h.must(err)
	h.must(errorOf(h.manager.Create(t.Context(), api.CreateRequest{Name: "a", Template: "empty", Lease: "lease"})))
	h.do("rename a b")
	// The lease ends in the middle of the next rename.
	released := make(chan struct{})
	defer fault.Intercept(func(step string) error {
		if step == "renamed" {
			go func() {
				release(true)
				close(released)
			}()
		}
		return nil
	})()
	_ = h.operation("rename b c").run() // the removal may interrupt it
	<-released
	left, err := h.manager.names()
	h.must(err)
	expect(t, "what is left", left, "[]")
}
