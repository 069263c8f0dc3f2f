package workspace

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
)

func (h *fakeHost) do(lines ...string) {
	h.t.Helper()
	for _, line := range lines {
		h.must(h.operation(line).run())
	}
}

func (h *fakeHost) expectKept(want string) []api.RemovedWorkspace {
	h.t.Helper()
	all, err := h.manager.Removed()
	h.must(err)
	var names []string
	for _, w := range all {
		names = append(names, w.Name)
	}
	if got := strings.Join(names, " "); got != want {
		h.t.Fatalf("%q are kept, want %q", got, want)
	}
	return all
}

func (h *fakeHost) expectRefusal(err error, code problem.Code, phrase string) {
	h.t.Helper()
	if err == nil || !problem.Is(err, code) || !strings.Contains(err.Error()+problem.From(err).Hint, phrase) {
		h.t.Fatalf("got %v, want %s with %q", err, code, phrase)
	}
}

func TestUndeleteByNameAndByID(t *testing.T) {
	h := newFakeHost(t)
	for _, mark := range []string{"first", "second", "third"} {
		h.do("create a")
		h.write("a", mark)
		h.do("pause a", "rm a")
	}
	kept := h.expectKept("a a a")
	if machine.HasMemory(h.home.RemovedWorkspace(kept[0].ID).Machine()) {
		t.Error("saved memory takes up room, and will never be used")
	}
	h.expectRefusal(errorOf(h.manager.Get("a")), problem.NotFound, "sbx undelete a")
	h.do("undelete a")
	h.expectRefusal(h.operation("undelete a").run(), problem.Exists, "--as")
	h.expectRefusal(h.operation("undelete a B!").run(), problem.Invalid, "B!")
	h.do("undelete " + kept[0].ID + " b")
	for _, which := range []string{kept[0].ID, "b", "../workspaces/a"} {
		h.expectRefusal(h.operation("undelete "+which+" c").run(), problem.NotFound, "--list")
	}
	if now, _ := h.observe(); len(now) != 3 || now["a"].files != "third" || now["b"].files != "first" || now["a~"].files != "second" {
		t.Errorf("got %v", now)
	}
}

func TestADamagedWorkspaceIsKept(t *testing.T) {
	h := newFakeHost(t)
	dir := h.home.Workspace("a")
	for _, record := range []string{dir.Record(), dir.Machine().Record()} {
		h.do("create a")
		h.write("a", "work")
		h.must(os.Remove(record)) // it may be a link to the base's
		h.must(os.WriteFile(record, []byte("{"), 0o600))

		h.manager.diskIsLow = func(layout.Home, int64) bool { return true }
		h.expectRefusal(h.operation("rm a").run(), problem.Conflict, "too full to keep it")
		h.restartDaemon()

		h.do("rm a")
		if kept := h.expectKept("a"); !strings.Contains(kept[0].Problem, "damaged") {
			t.Errorf("got %+v", kept)
		}
		h.do("undelete a")
		if got := h.read(dir.Machine()); got.files != "work" {
			t.Errorf("got %v", got)
		}
		h.do("rm-force a")
	}
}

func TestAThrowawayIsNotKept(t *testing.T) {
	h := newFakeHost(t)
	h.must(errorOf(h.manager.HoldLease("job")))
	h.must(errorOf(h.manager.Create(t.Context(), api.CreateRequest{Name: "a", Template: "empty", Lease: "job"})))
	h.do("rm a")
	h.expectKept("")
}

func TestTheOldestRemovedGoFirst(t *testing.T) {
	h := newFakeHost(t)
	h.do("create d", "create c", "create b", "create a", "create new", "rm d", "rm c", "rm b", "rm a")
	for i, age := range []time.Duration{timers.Keep + time.Second, timers.Keep - time.Hour, time.Hour, time.Minute} {
		k, _, _ := h.manager.findRemoved("dcba"[i : i+1])
		older := removedWorkspace{k.name, k.at.Add(-age)}
		h.must(os.Rename(string(h.home.RemovedWorkspace(k.id())), string(h.home.RemovedWorkspace(older.id()))))
	}
	all := func() []removedWorkspace {
		all, err := h.manager.removedWorkspaces()
		h.must(err)
		return all
	}
	roomFor := func(n int) { h.manager.diskIsLow = func(layout.Home, int64) bool { return len(all()) > n } }
	h.manager.expireRemoved(t.Context(), all())
	h.expectKept("c b a")
	roomFor(2)
	h.manager.expireRemoved(t.Context(), all())
	h.expectKept("b a")
	h.do("rm new")
	h.expectKept("a new")

	usage, err := h.manager.Usage()
	h.must(err)
	if !slices.ContainsFunc(usage.Items, func(i api.UsageItem) bool { return i.Kind == "removed" && i.Name == all()[0].id() && i.OwnBytes > 0 }) {
		t.Errorf("got %v", usage.Items)
	}
	roomFor(0)
	h.do("create last", "rm last", "create last", "pause last", "rm last")
	h.expectKept("")
}

func TestANewWorkspaceTakesTheRoomOfRemovedOnes(t *testing.T) {
	for _, line := range []string{"create c", "fork b c"} {
		h := newFakeHost(t)
		h.do("create a", "create b", "rm a")
		// The disk is short by so much for as long as a is kept.
		var short int64
		kept := func() bool { _, found, _ := h.manager.findRemoved("a"); return found }
		h.manager.diskIsLow = func(layout.Home, int64) bool { return kept() }
		h.manager.room.Free = func() (memory, disk int64, _ error) {
			if kept() {
				return units.GiB, startDisk - short, nil
			}
			return units.GiB, startDisk, nil
		}
		short = startDisk / 2
		h.expectRefusal(h.operation(line).run(), problem.NoRoom, "a new workspace needs")
		h.expectKept("a")
		short = 1
		h.do(line)
		h.expectKept("")
	}
}

func TestUndeleteDropsOnlyATTLThatRanOut(t *testing.T) {
	h := newFakeHost(t)
	for name, left := range map[string]time.Duration{"late": -time.Hour, "early": time.Hour} {
		h.do("create " + name)
		h.must(timers.Settings{ExpiresAt: time.Now().Add(left), OnExpire: api.ExpireDelete}.Write(h.home.Workspace(name)))
		h.do("rm "+name, "undelete "+name)
		if w, err := h.manager.Get(name); err != nil || (w.ExpiresAt != nil) != (left > 0) || w.Held {
			t.Errorf("got %+v, %v", w, err)
		}
	}
}

func TestARemovalThatWaitedSparesASuccessor(t *testing.T) {
	for _, force := range []bool{false, true} {
		h := newFakeHost(t)
		h.do("create a", "create b", "stop a", "stop b")
		held, release, err := h.manager.locks.lock(context.Background(), "a")
		h.must(err)
		done := make(chan error)
		go func() { done <- h.manager.Remove(t.Context(), "a", api.RemoveRequest{Force: force}) }()
		<-held.Done() // the removal has seen the first, and now waits
		h.must(os.RemoveAll(string(h.home.Workspace("a"))))
		h.must(os.Rename(string(h.home.Workspace("b")), string(h.home.Workspace("a"))))
		release()
		h.expectRefusal(<-done, problem.Conflict, "another workspace has taken the name")
		h.must(errorOf(h.manager.Get("a")))
	}
}
