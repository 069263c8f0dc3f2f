package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/durable"
	"sbx/internal/fault"
	"sbx/internal/layout"
	"sbx/internal/machine"
	"sbx/internal/names"
	"sbx/internal/problem"
	"sbx/pkg/api"
	"sbx/workspace/internal/bases"
)

// A batch is the new workspaces of one create or fork. They come to be all
// together or not at all: until its file in the pending directory is removed
// they are "creating", take no commands, and are deleted by recovery.
type batch struct {
	m  *Manager
	id string
	// ctx is also canceled by the removal of any member.
	ctx     context.Context
	members []*observed
	timers  api.Timers

	releases  []func()
	committed bool
}

// newBatch begins a batch. The caller defers end.
func (m *Manager) newBatch(ctx context.Context) (*batch, error) {
	if err := m.checkDiskFree(); err != nil {
		return nil, err
	}
	b := &batch{m: m, id: rand.Text(), ctx: ctx}
	if err := os.WriteFile(m.batchFile(b.id), nil, 0o600); err != nil {
		return nil, err
	}
	if err := durable.Sync(m.home.Pending()); err != nil {
		b.end()
		return nil, err
	}
	return b, nil
}

func taken(name string) error {
	return problem.New(problem.Exists, "there is already a workspace named %s", name).
		Next("use it with `sbx ssh %s`, or choose another name", name)
}

// add reserves a name, with r as the rest of its record.
func (b *batch) add(name string, r record) error {
	if err := names.CheckWorkspace(name); err != nil {
		return err
	}
	if b.m.exists(name) {
		return taken(name)
	}
	// A name that is taken is busy with its owner's operations, which are not
	// worth waiting for. A free one is busy only until a removal has finished.
	ctx, release, err := b.m.turns.takeUnless(b.ctx, name, func() bool { return b.m.exists(name) })
	if errors.Is(err, errGaveUp) {
		return taken(name)
	} else if err != nil {
		return err
	}
	w := &observed{name: name, dir: b.m.home.Workspace(name), record: r, state: api.Creating}
	id := make([]byte, 16)
	rand.Read(id)
	w.record.ID, w.record.Batch, w.record.CreatedAt = hex.EncodeToString(id), b.id, time.Now().UTC()
	if err := b.publish(w); errors.Is(err, fs.ErrExist) {
		release()
		return taken(name)
	} else if err != nil {
		// It may be in place all the same, if only the sync failed.
		if r, readErr := readRecord(w.dir); readErr == nil && r.Batch == b.id {
			b.members = append(b.members, w)
		}
		b.releases = append(b.releases, release)
		return err
	}
	b.ctx, b.members, b.releases = ctx, append(b.members, w), append(b.releases, release)
	b.m.auditCreation(w)
	return fault.At("reserved")
}

// publish makes the directory appear with its record already in it.
func (b *batch) publish(w *observed) error {
	staged, release, err := b.m.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	if err := w.record.write(layout.Workspace(staged)); err != nil {
		return err
	}
	return durable.RenameNew(staged, string(w.dir))
}

// addNumbered reserves the first free name of stem-N, from N = first on.
func (b *batch) addNumbered(stem string, first int, r record) error {
	for n := first; ; n++ {
		if err := b.add(names.WithSuffix(stem, "-"+strconv.Itoa(n)), r); !problem.Is(err, problem.Exists) {
			return err
		}
	}
}

// each works on the members, a few at once.
func (b *batch) each(work func(context.Context, *observed) error) error {
	group, ctx := errgroup.WithContext(b.ctx)
	group.SetLimit(2 * runtime.NumCPU())
	for _, w := range b.members {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return work(ctx, w)
		})
	}
	return explain(b.ctx, group.Wait())
}

// launch starts a member whose machine is in place.
func (b *batch) launch(ctx context.Context, w *observed) (err error) {
	if w.machine, err = machine.Read(w.dir.Machine()); err != nil {
		return err
	}
	if err := b.m.launch(ctx, w, true); err != nil {
		return bases.KeepLog(ctx, b.m.home, w.dir, fmt.Errorf("start %s: %w", w.name, err))
	}
	return nil
}

func (b *batch) commit() ([]api.Workspace, error) {
	if err := b.startTimers(); err != nil {
		return nil, err
	}
	if err := cmp.Or(fault.At("launched"), context.Cause(b.ctx)); err != nil {
		return nil, err
	}
	if err := durable.Remove(b.m.batchFile(b.id)); err != nil {
		return nil, err
	}
	b.committed = true
	var list []api.Workspace
	for _, w := range b.members {
		info, err := b.m.Get(w.name)
		if err != nil {
			return nil, err
		}
		list = append(list, info)
	}
	return list, nil
}

// end undoes a batch that was not committed, and lets others at its names.
func (b *batch) end() {
	if !b.committed {
		var err error
		for _, w := range b.members {
			err = errors.Join(err, b.m.machines.Delete(string(w.dir)))
			b.m.auditRemoval(w, "its creation failed")
		}
		// While the file stays, so does recovery's duty to finish this.
		if err == nil {
			err = os.RemoveAll(b.m.batchFile(b.id))
		}
		if err != nil {
			b.m.log.Error("could not undo a creation", "error", err)
		}
	}
	for _, release := range slices.Backward(b.releases) {
		release()
	}
}
