package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/attempt"
	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/allowance"
)

// A batch is the new workspaces of one create or fork. They come to be all
// together or not at all: until its file in the pending directory is removed
// they are "creating", take no commands, and are deleted by recovery.
type batch struct {
	creation *creation
	id       string
	// ctx is also canceled by the removal of any member.
	ctx     context.Context
	members []*workspace
	timers  api.Timers
	// admitted are the IDs that the quota has room for, and no member has yet.
	admitted []string
	// size is what a member counts for, if it has not been admitted beforehand.
	size api.Resources

	releases  []func()
	committed bool
}

// newBatch begins a batch. The caller defers end.
func (c *creation) newBatch(ctx context.Context) (*batch, error) {
	if err := c.checkDiskFree(ctx); err != nil {
		return nil, err
	}
	b := &batch{creation: c, id: cmp.Or(attempt.ID(ctx), rand.Text()), ctx: ctx, size: api.Resources{Workspaces: 1}}
	if err := os.WriteFile(c.batchFile(b.id), nil, 0o600); err != nil {
		return nil, err
	}
	if err := durable.Sync(c.home.Pending()); err != nil {
		b.end()
		return nil, err
	}
	return b, nil
}

func taken(name string) error {
	return problem.New(problem.Exists, "there is already a workspace named %s", name).
		Next("use it with `sbx ssh %s`, or choose another name", name)
}

// admit claims the quota for count members to come, all or none. Once their directories are there, they would count as already had.
func (b *batch) admit(work string, count int, each api.Resources) error {
	wanted := allowance.Holdings{}
	for range count {
		id := make([]byte, 16)
		rand.Read(id)
		wanted[hex.EncodeToString(id)] = each
	}
	release, err := b.creation.allowance.Claim(b.ctx, work, wanted)
	if err == nil {
		b.admitted, b.releases = slices.AppendSeq(b.admitted, maps.Keys(wanted)), append(b.releases, release)
	}
	return err
}

// claim raises what a member counts for, until the batch ends.
func (b *batch) claim(w *workspace, r api.Resources) error {
	release, err := b.creation.claim(b.ctx, "creating "+w.name, w.holder(), r)
	if err == nil {
		b.releases = append(b.releases, release)
	}
	return err
}

// add reserves a name, with r as the rest of its record.
func (b *batch) add(name string, r record) error {
	if err := names.CheckWorkspace(name); err != nil {
		return err
	}
	if b.creation.exists(name) {
		return taken(name)
	}
	if len(b.admitted) == 0 {
		if err := b.admit("creating "+name, 1, b.size); err != nil {
			return err
		}
	}
	// A name that is taken is busy with its owner's operations, which are not
	// worth waiting for. A free one is busy only until a removal has finished.
	ctx, release, err := b.creation.locks.lockUnless(b.ctx, name, func() bool { return b.creation.exists(name) })
	if errors.Is(err, errGaveUp) {
		return taken(name)
	} else if err != nil {
		return err
	}
	w := &workspace{name: name, dir: b.creation.home.Workspace(name), record: r, state: api.Creating}
	w.record.ID, w.record.Batch, w.record.CreatedAt = b.admitted[0], b.id, time.Now().UTC()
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
	b.admitted = b.admitted[1:]
	b.creation.auditCreation(w)
	return fault.At("reserved")
}

// publish makes the directory appear with its record already in it.
func (b *batch) publish(w *workspace) error {
	staged, release, err := b.creation.machines.Stage()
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
func (b *batch) each(work func(context.Context, *workspace) error) error {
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

func (b *batch) commit() ([]api.Workspace, error) {
	if err := b.startTimers(); err != nil {
		return nil, err
	}
	if err := cmp.Or(fault.At("launched"), context.Cause(b.ctx)); err != nil {
		return nil, err
	}
	if err := durable.Remove(b.creation.batchFile(b.id)); err != nil {
		return nil, err
	}
	b.committed = true
	var list []api.Workspace
	for _, w := range b.members {
		info, err := b.creation.describe(w.name)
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
			if w.spare != nil {
				w.spare.Dismiss() // Until it is assigned, it has no socket by which to be killed.
			}
			err = errors.Join(err, b.creation.machines.Delete(string(w.dir)))
			b.creation.removal.auditRemoval(w, "its creation failed")
		}
		// While the file stays, so does recovery's duty to finish this.
		if err == nil {
			err = os.RemoveAll(b.creation.batchFile(b.id))
		}
		if err != nil {
			b.creation.log.Error("could not undo a creation", "error", err)
		}
	}
	for _, release := range slices.Backward(b.releases) {
		release()
	}
}

// commitUnless commits a batch of one, unless its building failed.
func (b *batch) commitUnless(failure error) (api.Workspace, error) {
	if failure != nil {
		return api.Workspace{}, explain(b.ctx, failure)
	}
	made, err := b.commit()
	if err != nil {
		return api.Workspace{}, err
	}
	return made[0], nil
}

func (c *creation) auditCreation(w *workspace) {
	e := api.AuditEvent{Kind: api.AuditCreated}
	if w.record.Parent != "" {
		e.Detail = "as a fork of " + w.record.Parent
		c.audit(w.record.Parent).Record(api.AuditEvent{Kind: api.AuditForked, Target: w.name})
	} else if w.record.Snapshot != "" {
		e.Detail = "from the snapshot " + w.record.Snapshot
	}
	c.audit(w.name).Record(e)
	c.auditPolicy(w)
}
