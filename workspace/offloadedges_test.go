package workspace

import (
	"bytes"
	"errors"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
)

func TestAnArchiveThatNamesAnOffloadDeletesNothing(t *testing.T) {
	h := newStoredHost(t)
	h.must(h.operation("snapshot a s").run())
	backup, err := h.withStore().Backup(t.Context(), "a", api.BackupRequest{})
	h.must(errors.Join(err, h.offload()))
	w, err := h.manager.Get("a")
	// After this the offload is like another host's: no record here names it.
	h.must(errors.Join(err, h.manager.Drop(t.Context(), "a", api.DropRequest{ID: w.ID})))

	dir := h.home.Snapshot("s").Machine()
	for _, address := range []string{w.Offloaded, backup.Address} {
		var archive bytes.Buffer
		contents, err := machine.Read(dir)
		contents.Offloaded = &machine.Offload{Address: address}
		h.must(errors.Join(err, contents.Write(dir), h.manager.Snapshots().Export(t.Context(), "s", &archive)))
		if _, err := h.manager.Import(t.Context(), "other", &archive); !problem.Is(err, problem.Invalid) {
			t.Fatalf("the import: %v", err)
		}
	}
	h.offloads()
	if list, err := h.manager.ListStored(t.Context(), api.ListStoredRequest{}); len(list) != 2 {
		t.Fatalf("of the backup and the offload, the store has %+v: %v", list, err)
	}
}

func TestADropLeavesAnOffloadWhoseRecallHasFailed(t *testing.T) {
	h := newStoredHost(t)
	h.must(h.offload())
	h.objects.Before = func(string, string) error { return errors.New("the store is away") }
	if h.recall() == nil {
		t.Fatal("it came back")
	}
	h.objects.Before = nil
	w, err := h.manager.Get("a")
	h.must(errors.Join(err, h.manager.Drop(t.Context(), "a", api.DropRequest{ID: w.ID})))
	if h.offloads() != 1 {
		t.Fatal("the drop deleted it")
	}
}

func TestAWholeBackupSendsAgainWhatTheStoreHasLost(t *testing.T) {
	h := newStoredHost(t)
	backUp := func() api.Sent {
		sent, err := h.withStore().Backup(t.Context(), "a", api.BackupRequest{})
		h.must(err)
		return sent
	}
	first := backUp()
	if !backUp().Unchanged {
		t.Fatal("the same was sent twice")
	}
	layers, err := h.objects.List(t.Context(), "p/.sbx/layers/")
	h.must(err)
	h.must(h.objects.Delete(t.Context(), layers[0].Key))

	address := backUp().Address
	h.must(h.manager.Drop(t.Context(), "a", api.DropRequest{ID: first.WorkspaceID}))
	h.must(errorOf(h.manager.Adopt(t.Context(), api.AdoptRequest{Address: address})))
	h.isWhole("after a move")
}

func TestALowDiskCostsNoOffloadedWorkspaceItsUndelete(t *testing.T) {
	for _, asleep := range []string{"pause a", "stop a"} {
		h := newStoredHost(t)
		h.must(errors.Join(h.operation(asleep).run(), h.offload(), h.operation("create b").run()))
		low := true
		h.manager.diskIsLow = func(layout.Home, int64) bool { return low }
		h.must(h.operation("rm a").run())
		low = false
		h.must(h.operation("rm b").run())
		low = true
		h.manager.makeRoom(t.Context(), 0)
		if kept, err := h.manager.Removed(); len(kept) != 1 || kept[0].Name != "a" || h.offloads() != 1 {
			t.Fatalf("after %q, these are kept: %+v, %v", asleep, kept, err)
		}
		_, err := h.manager.Prune(t.Context())
		if h.must(err); h.offloads() != 0 {
			t.Fatal("it outlasts a prune")
		}
	}
}
