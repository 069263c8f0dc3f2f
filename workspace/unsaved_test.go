package workspace

import (
	"context"
	"os"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// searchers are the fake host's supervisors, with an answer to the search for work. nil is that of an older sbx.
type searchers struct {
	*fakeHost
	work     []string
	launched func(supervisorapi.Config)
}

func (s *searchers) Launch(ctx context.Context, cfg supervisorapi.Config) error {
	s.launched(cfg)
	return s.fakeHost.Launch(ctx, cfg)
}

func (s *searchers) Do(ctx context.Context, dir layout.Workspace, req supervisorapi.Request) error {
	err := s.fakeHost.Do(ctx, dir, req)
	if err == nil && req.Git.FindWork {
		*req.Git.Found = s.work
	}
	return err
}

// withCheckout makes the running workspace a, which has a repository and all that the search must do without.
func withCheckout(h *fakeHost) (*workspace, *searchers) {
	h.do("create a")
	h.write("a", "work")
	w, err := h.manager.observe("a")
	h.must(err)
	w.machine.Git.Repos, w.machine.OnStart = []checkouts.Repo{{Dir: "/app"}}, []hook.Sequence{{}}
	w.record.Git = checkouts.Grant{ID: "grant", Access: checkouts.Access{Push: "all", Sources: []checkouts.Source{{}}}}
	w.record.Containment = api.Containment{Egress: api.Egress{Mode: api.EgressOpen, HostPorts: []uint16{80}}, Secrets: []api.Secret{{Name: "TOKEN"}}}
	h.must(w.machine.Write(w.dir.Machine()))
	h.must(w.record.write(w.dir))
	s := &searchers{fakeHost: h}
	h.manager.supervisors.Supervisors = s
	return w, s
}

func TestTheSearchLeavesAHeldWorkspaceAsleep(t *testing.T) {
	h := newFakeHost(t)
	w, s := withCheckout(h)
	h.must(errorOf(h.manager.Hold(t.Context(), "a")))
	launches := 0
	s.launched = func(cfg supervisorapi.Config) {
		launches++
		record, err := machine.Read(cfg.Dir.Machine())
		h.must(err)
		if cfg.Dir == w.dir || h.read(cfg.Dir.Machine()) != (contents{files: "work"}) || record.OnStart != nil {
			t.Errorf("it starts %s, with %v and %+v", cfg.Dir, h.read(cfg.Dir.Machine()), record)
		}
		if cfg.Egress.Mode != api.EgressNone || cfg.Egress.HostPorts != nil || cfg.Secrets != nil || cfg.Git.Access.Sources != nil {
			t.Errorf("it starts with %+v", cfg)
		}
	}
	for phrase, work := range map[string][]string{"/app: an edit": {"/app: an edit"}, "sbx start a": {"/app: unpushed commits"}, "cannot tell": nil} {
		s.work = work
		h.expectRefusal(h.operation("rm a").run(), problem.Conflict, phrase)
		settings, _ := timers.Read(w.dir)
		left, _ := os.ReadDir(h.home.Scratch())
		if now, states := h.observe(); now["a"].processes != "work" || states["a"] != api.Paused || !settings.Held || len(left) > 0 {
			t.Errorf("the refusal left %v %v %+v %v", now, states, settings, left)
		}
	}
	s.work = []string{}
	h.do("rm a")
	if h.expectKept("a"); launches != 4 {
		t.Errorf("%d copies were searched", launches)
	}
}

func TestTheSearchOfAPausedWorkspaceMayOnlyReadOrigin(t *testing.T) {
	h := newFakeHost(t)
	_, s := withCheckout(h)
	h.do("pause a")
	var got supervisorapi.Config
	s.work, s.launched = []string{}, func(cfg supervisorapi.Config) { got = cfg }
	h.do("rm a")
	if len(got.Git.Access.Sources) != 1 || got.Git.Access.Push != "none" || got.Egress.Mode != api.EgressNone || got.Secrets != nil {
		t.Errorf("it starts with %+v", got)
	}
}

func TestAnOlderSupervisorsQuickLookStillCounts(t *testing.T) {
	h := newFakeHost(t)
	w, _ := withCheckout(h)
	for phrase, seen := range map[string]api.GitState{"/app: 1 stash": {Dir: "/app", Stashes: 1}, "has no git": {Dir: "/app", Problem: "its image has no git"}} {
		h.must(checkouts.State{Checkouts: []api.GitState{seen}}.Write(w.dir))
		h.expectRefusal(h.operation("rm a").run(), problem.Conflict, phrase)
	}
	h.must(checkouts.State{Checkouts: []api.GitState{{Dir: "/app"}}}.Write(w.dir))
	h.do("rm a")
}
