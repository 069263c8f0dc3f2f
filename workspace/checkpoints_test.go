package workspace

import (
	"errors"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

// checkpoint is the alarm, at a time when one is due.
func (h *fakeHost) checkpoint(name string) error {
	if err := (timers.Settings{CheckpointEvery: time.Nanosecond}).Write(h.home.Workspace(name)); err != nil {
		return err
	}
	return h.manager.checkpointAlarm(h.t.Context(), name)
}

// checkpointed gives the files of each checkpoint, oldest first.
func (h *fakeHost) checkpointed() (all []string) {
	list, err := h.manager.Snapshots().List()
	h.must(err)
	for _, s := range list {
		if !s.Checkpoint || s.Memory {
			h.t.Fatalf("got %+v", s)
		}
		all = append(all, h.read(h.home.Snapshot(s.Name).Machine()).files)
	}
	return all
}

func (h *fakeHost) expectCheckpoints(want string) {
	h.t.Helper()
	if got := strings.Join(h.checkpointed(), " "); got != want {
		h.t.Fatalf("the checkpoints hold %q, want %q", got, want)
	}
}

func TestACheckpointIsTakenOnlyWhenDueAndChanged(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a")
	h.write("a", "1")
	h.must(errors.Join(h.checkpoint("a"), h.checkpoint("a")))
	h.write("a", "2")
	h.must(errorOf(h.manager.SetTimers(t.Context(), "a", api.TimersRequest{Timers: api.Timers{CheckpointEveryMS: new(time.Hour.Milliseconds())}})))
	h.must(h.manager.checkpointAlarm(t.Context(), "a"))
	h.do("pause a")
	h.must(h.checkpoint("a"))
	h.expectCheckpoints("1")
	h.do("start a")
	h.must(h.checkpoint("a"))
	h.expectCheckpoints("1 12")
}

func TestCheckpointsAreBoundedAndGiveWayOnALowDisk(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a")
	for n := range 30 {
		h.write("a", strconv.Itoa(n%10))
		h.must(h.checkpoint("a"))
	}
	if all := h.checkpointed(); len(all) != 24 || all[0] != "0" {
		t.Errorf("got %v", all)
	}
	h.manager.diskIsLow = func(layout.Home, int64) bool { return true }
	h.write("a", "x")
	h.must(h.checkpoint("a"))
	if all := h.checkpointed(); len(all) != timers.RecentCheckpoints || len(all[0]) != 26 {
		t.Errorf("on a low disk, got %v", all)
	}
}

func TestCheckpointsLastAsLongAsTheirWorkspaceUnderAnyFault(t *testing.T) {
	h := newFakeHost(t)
	for _, what := range faults {
		for step, struck := 0, what; struck != ""; step++ {
			h.do("create a")
			h.write("a", "work")
			struck, _ = h.run(func() error { return h.checkpoint("a") }, what, step)
			// Whatever became of that one, the work must not be taken for saved.
			h.do("start a")
			if h.must(h.checkpoint("a")); !strings.HasSuffix(strings.Join(h.checkpointed(), " "), "work") {
				t.Fatalf("after %s at step %d there is no checkpoint", what, step)
			}
			removal, _ := h.run(h.operation("rm-force a").run, what, step)
			h.restartDaemon()
			if exists := h.manager.exists("a"); exists != (len(h.checkpointed()) > 0) {
				t.Fatalf("after %s at step %d, the workspace exists: %v, with the checkpoints %v", what, step, exists, h.checkpointed())
			} else if exists {
				h.do("rm-force a")
			}
			struck += removal
		}
	}
}

func TestARemovedOrBrokenWorkspaceKeepsItsCheckpoints(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a")
	h.write("a", "old")
	h.must(h.checkpoint("a"))
	h.do("rm a", "create a")
	h.write("a", "new")
	h.must(h.checkpoint("a"))
	h.restartDaemon()
	h.expectCheckpoints("old new")
	h.do("prune")
	h.must(os.WriteFile(h.home.Workspace("a").Record(), []byte("{"), 0o600))
	h.do("rm-force a")
	h.restartDaemon()
	h.expectCheckpoints("new")
}

func TestCheckpointsOutliveALostWorkspace(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a")
	h.write("a", "work")
	h.must(h.checkpoint("a"))
	h.do("stop a")
	h.must(os.RemoveAll(string(h.home.Workspace("a"))))
	h.restartDaemon()
	h.do("prune")
	h.expectCheckpoints("work")
}

func TestACheckpointFromTheFutureIsNotTakenForTheLast(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a")
	h.write("a", "1")
	h.must(h.checkpoint("a"))
	list, err := h.manager.Snapshots().List()
	h.must(err)
	var record map[string]any
	path := h.home.Snapshot(list[0].Name).Record()
	h.must(durable.ReadRecord(path, 1, &record))
	record["created_at"] = time.Now().AddDate(1, 0, 0)
	h.must(durable.WriteRecord(path, 1, record))
	h.write("a", "2")
	h.must(errors.Join(h.checkpoint("a"), h.checkpoint("a")))
	h.expectCheckpoints("12 1")
}

// The copy is refused unless the removed workspace goes, and with it the very checkpoint that is being copied.
func TestACopyOfASnapshotCanTakeTheRoomOfCheckpoints(t *testing.T) {
	h := &heavyHost{fakeHost: newFakeHost(t)}
	if durable.HasReflinks(string(h.home)) {
		t.Skip("NOT TESTED: copies take no room on this file system")
	}
	h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: h}}, h)
	h.do("create a")
	for _, mark := range []string{"1", "2"} {
		h.write("a", mark)
		h.must(h.checkpoint("a"))
	}
	h.do("rm a")
	list, err := h.manager.Snapshots().List()
	h.must(err)
	h.disk = 8 * units.GiB
	h.manager.diskIsLow = func(_ layout.Home, need int64) bool { return need > 0 }
	h.manager.room.Free = func() (memory, disk int64, _ error) {
		if kept, _ := h.manager.removedWorkspaces(); len(kept) == 0 {
			return h.disk, 2 * h.disk, nil
		}
		return h.disk, h.disk, nil
	}
	h.manager.room.Reclaim = h.manager.makeRoom // however little the fake disks take
	done := make(chan error)
	go func() { done <- h.operation("create-from b " + list[1].Name).run() }()
	select {
	case err := <-done:
		h.must(err)
	case <-time.After(20 * time.Second):
		panic("the create hangs") // The clean-up would hang too.
	}
	if got := h.read(h.home.Workspace("b").Machine()).files; got != "12" {
		t.Errorf("the copy holds %q", got)
	}
	h.expectCheckpoints("")
}

func TestCheckpointsGiveWayOnALowDiskWhenNoneIsTaken(t *testing.T) {
	for _, why := range []string{"no change", "no room"} {
		h := &heavyHost{fakeHost: newFakeHost(t)}
		h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: h}}, h)
		h.do("create a")
		for range timers.RecentCheckpoints + 2 {
			h.write("a", "x")
			h.must(h.checkpoint("a"))
		}
		h.manager.diskIsLow = func(layout.Home, int64) bool { return true }
		if why == "no room" {
			h.write("a", "x")
			h.disk, h.manager.room.Free = units.GiB, func() (memory, disk int64, _ error) { return units.GiB, 0, nil }
		}
		err := h.checkpoint("a")
		if all := h.checkpointed(); len(all) != timers.RecentCheckpoints {
			t.Errorf("with %s, got %v and %v", why, all, err)
		}
	}
}

func TestAWorkspaceOfFilesOnlyIsGrantedNothing(t *testing.T) {
	h := newFakeHost(t)
	w, s := withCheckout(h)
	w.record.Containment.Secrets = nil
	seal, err := h.manager.logins.seal(h.home, w.record.Git)
	w.machine.Git.Grant, w.machine.Git.Seal = w.record.Git, seal
	h.must(errors.Join(err, w.record.write(w.dir), errorOf(h.manager.Pause(t.Context(), "a")), w.machine.Write(w.dir.Machine())))
	h.do("snapshot a s")
	var got supervisorapi.Config
	s.launched = func(cfg supervisorapi.Config) { got = cfg }
	for name, filesOnly := range map[string]bool{"whole": false, "files": true} {
		h.must(errorOf(h.manager.Create(t.Context(), api.CreateRequest{Name: name, From: "s", FilesOnly: filesOnly})))
		if granted := !filesOnly; granted != (len(got.Git.Access.Sources) > 0) || granted != (len(got.Egress.HostPorts) > 0) || granted != (got.Egress.Mode != api.EgressNone) {
			t.Errorf("%s has %+v and %+v", name, got.Git.Access, got.Egress)
		}
	}
}

func TestADropKeepsTheCheckpointsAsSnapshots(t *testing.T) {
	h := newFakeHost(t)
	h.do("create a")
	for _, files := range []string{"1", "2"} {
		h.write("a", files)
		h.must(h.checkpoint("a"))
	}
	r, err := readRecord(h.home.Workspace("a"))
	h.must(err)
	h.must(h.manager.Drop(t.Context(), "a", api.DropRequest{ID: r.ID}))
	list, err := h.manager.Snapshots().List()
	h.must(err)
	kept := ""
	for _, s := range list {
		if !s.Checkpoint {
			kept += h.read(h.home.Snapshot(s.Name).Machine()).files + " "
		}
	}
	if kept != "1 12 " {
		t.Errorf("the snapshots hold %q: %+v", kept, list)
	}
}
