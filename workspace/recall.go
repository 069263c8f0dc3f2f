package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/layerstore"
)

// Recall brings an offloaded workspace back to the host's disk, and leaves it asleep.
func (s *storage) Recall(ctx context.Context, name string) (api.Workspace, error) {
	return s.change(ctx, name, s.recall)
}

// readOffload gives the manifest as this host wrote it, so its programs can be trusted.
func (s *stateDir) readOffload(ctx context.Context, away *machine.Offload) (store reached, at layerstore.Address, m *layerstore.Manifest, err error) {
	if at, err = layerstore.ParseAddress(away.Address); err != nil {
		return store, at, nil, err
	}
	err = s.stores.reopen(ctx, at.Place, away.Endpoint, func(r reached) (err error) {
		store = r
		if m, err = r.Read(ctx, at); err == nil && m.Digest() != away.SHA256 {
			err = problem.New(problem.Unavailable, "%s is not what this host wrote there", at).Next("put the earlier version of that object back")
		}
		return err
	})
	if err == nil && !away.Memory {
		m.Omit(storedMemory)
	}
	return store, at, m, err
}

// recall is for the holder of a workspace's lock, before anything that needs its disk. Whatever is in the
// machine's directory counts for nothing while the record says that it is offloaded, so writing that commits.
func (s *stateDir) recall(ctx context.Context, w *workspace) error {
	away := w.machine.Offloaded
	if away == nil {
		return nil
	}
	settle, err := s.doubt(away)
	defer settle()
	contents := w.machine
	contents.Offloaded = nil
	if err == nil {
		err = s.putFilesBack(ctx, w, contents)
	}
	if err = cmp.Or(err, fault.At("recalling")); err == nil {
		err = contents.Write(w.dir.Machine())
	}
	if err != nil {
		// The workspace is there, whatever the store lacks.
		cause := problem.From(err)
		if cause.Code == problem.NotFound || cause.Code == problem.Invalid {
			cause.Code = problem.Unavailable
		}
		return problem.New(cause.Code, "%s is offloaded, and cannot be brought back: %w", w.name, err).Next("%s", cmp.Or(cause.Hint, "try again"))
	}
	w.machine = contents
	s.audit(w.name).Record(api.AuditEvent{Kind: api.AuditRecalled, Target: away.Address})
	settings, _ := timers.Read(w.dir)
	s.remindOfOffload(w.name, settings)
	return fault.At("recalled")
}

func (s *stateDir) putFilesBack(ctx context.Context, w *workspace, contents machine.Record) error {
	store, _, m, err := s.readOffload(ctx, w.machine.Offloaded)
	if err != nil {
		return err
	}
	dir := w.dir.Machine()
	if err := errors.Join(os.MkdirAll(dir.Disk(), 0o700), s.shed(w, func(int) bool { return true })); err != nil {
		return err
	}
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	// The volumes are cloned apart, since some of them never left.
	var lacking []int
	for i := range contents.Volumes {
		if _, err := os.Lstat(driver.VolumeDir(dir.Disk(), i)); err == nil || w.hasNamedVolume(i) {
			m.Omit(driver.VolumeDir(storedDisk, i))
		} else {
			lacking = append(lacking, i)
		}
	}
	contents.Volumes = nil
	fetched, own := layout.Machine(filepath.Join(scratch, "fetched")), layout.Machine(filepath.Join(scratch, "own"))
	if err := s.fetchCapture(ctx, store, m, contents, w.name, fetched); err != nil {
		return err
	}
	d, err := s.drivers.Get(contents.Driver)
	if err == nil {
		err = s.machines.Clone(ctx, fetched, own)
	}
	for _, i := range lacking {
		if err == nil {
			err = d.CloneVolume(ctx, driver.VolumeDir(fetched.Disk(), i), driver.VolumeDir(own.Disk(), i))
		}
	}
	if err != nil {
		return err
	}
	return moveFiles(own, dir)
}

func moveFiles(from, to layout.Machine) error {
	entries, err := os.ReadDir(from.Disk())
	for _, e := range entries {
		err = cmp.Or(err, os.Rename(filepath.Join(from.Disk(), e.Name()), filepath.Join(to.Disk(), e.Name())))
	}
	if err == nil && machine.HasMemory(from) {
		err = os.Rename(from.Memory(), to.Memory())
	}
	if err != nil {
		return err
	}
	return durable.Sync(to.Disk(), string(to))
}

// forgetOffloadedMemory is [machine.DropMemory] for what is in a store.
func (w *workspace) forgetOffloadedMemory() error {
	if w.machine.Offloaded == nil || !w.machine.Offloaded.Memory {
		return nil
	}
	w.machine.Offloaded.Memory = false
	return w.machine.Write(w.dir.Machine())
}

// verifyOffload asks the store for each layer, and reads none.
func (s *stateDir) verifyOffload(ctx context.Context, check api.Check, away *machine.Offload) api.Check {
	store, _, m, err := s.readOffload(ctx, away)
	if err == nil {
		err = store.Check(ctx, m)
	}
	if err != nil {
		return damage(check, fmt.Errorf("it is offloaded, and %w", err), cmp.Or(problem.From(err).Hint, "try again"))
	}
	check.Detail = "its records are whole, and " + store.String() + " has each of its layers"
	return check
}
