package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/meter"
	"sbx/internal/state/quota"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/templates"
	"sbx/workspace/internal/allowance"
	"sbx/workspace/internal/supervisorapi"
)

// Quota gives the state directory's quota, and what counts against it.
func (s *stateDir) Quota() (api.QuotaStatus, error) { return s.allowance.Status() }

// SettleQuota lets a cluster's node give back the part of its share that is not used.
func (s *stateDir) SettleQuota(ctx context.Context) error { return s.allowance.Settle(ctx) }

// ApplyQuota returns when every running guest, those of builds too, is held to the stored egress ceiling.
func (s *stateDir) ApplyQuota(ctx context.Context) error {
	var asking errgroup.Group
	asking.SetLimit(32)
	for _, parent := range []string{s.home.Workspaces(), s.home.Scratch()} {
		entries, err := os.ReadDir(parent)
		if err != nil {
			return errors.Join(err, asking.Wait())
		}
		for _, e := range entries {
			dir := layout.Workspace(filepath.Join(parent, e.Name()))
			if running, _ := supervisorapi.Running(dir); !running {
				continue
			}
			asking.Go(func() error {
				if err := s.supervisors.Do(ctx, dir, supervisorapi.Request{Op: supervisorapi.OpCeiling}); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
					return fmt.Errorf("hold %s to the egress ceiling: %w", e.Name(), err)
				}
				return nil
			})
		}
	}
	return asking.Wait()
}

// holder is the workspace in claims. It stays through a rename.
func (w *workspace) holder() string { return cmp.Or(w.record.ID, "workspaces/"+w.name) }

// resources are what the workspace counts for. A disk counts at the size to which its guest can fill it.
func (w *workspace) resources(running bool) api.Resources {
	r := api.Resources{Workspaces: 1, DiskBytes: w.wantedShape().DiskBytes}
	for i, v := range w.machine.Volumes {
		switch {
		case slices.ContainsFunc(w.record.Volumes, func(m api.Mount) bool { return m.Path == v.Path }):
			// It counts as a volume.
		case v.Path == rescuePath && v.Bytes == maxDisk:
			// Its size was lost with the records.
			r.DiskBytes += host.Allocated(driver.VolumeDir(w.dir.Machine().Disk(), i))
		default:
			r.DiskBytes += v.Bytes
		}
	}
	if running {
		r.CPUs, r.MemoryBytes = w.machine.Shape.CPUs, w.machine.Shape.MemoryBytes
	}
	return r
}

// resourcesOf is what a new workspace with that record and machine will count for.
func resourcesOf(r record, contents machine.Record, hasMemory, running bool) api.Resources {
	w := &workspace{record: r, machine: contents}
	if !hasMemory {
		w.machine.Shape = w.wantedShape()
	}
	return w.resources(running)
}

func (r record) sized(shape driver.Shape) api.Resources {
	return resourcesOf(r, machine.Record{Shape: shape}, false, true)
}

func (s *stateDir) claim(ctx context.Context, work, holder string, r api.Resources) (release func(), _ error) {
	return s.allowance.Claim(ctx, work, allowance.Holdings{holder: r})
}

// keepPlace lets a workspace that an operation pauses for a moment run again, whatever others take meanwhile.
func (s *stateDir) keepPlace(ctx context.Context, w *workspace) (release func(), _ error) {
	return s.claim(allowance.Exempt(ctx), "", w.holder(), w.resources(w.state == api.Running))
}

// claimRestore keeps the workspace's place, and claims what the snapshot's machine needs beyond that.
func (s *stateDir) claimRestore(ctx context.Context, w *workspace, snapshot string, contents machine.Record) (release func(), _ error) {
	next := resourcesOf(w.record, contents, machine.HasMemory(s.home.Snapshot(snapshot).Machine()), true)
	return s.claim(ctx, "restoring "+w.name, w.holder(), quota.Larger(next, w.resources(w.state == api.Running)))
}

// claimResize takes the disk now. CPUs and memory count from the next boot, so they are refused only if that could never be.
func (s *stateDir) claimResize(ctx context.Context, w *workspace, req api.Size) (release func(), _ error) {
	work := "resizing " + w.name
	if err := quota.Fit(work, computeOf(driver.Shape(req)), api.Resources{}, s.allowance.Limits()); err != nil {
		return nil, err
	}
	return s.claim(ctx, work, w.holder(), w.resources(false))
}

// claimSnapshot is for one that is staged, since its size is known only then.
func (s *stateDir) claimSnapshot(ctx context.Context, name string, staged layout.Machine) (release func(), _ error) {
	var r api.Resources
	if s.allowance.Limits().DiskBytes > 0 {
		counted, err := s.surveySnapshots(allowance.Holdings{})
		if err != nil {
			return nil, err
		}
		r.DiskBytes = counted.add(string(staged))
	}
	unclaim, err := s.claim(ctx, "the snapshot "+name, "snapshots/"+name, r)
	if err != nil {
		return nil, err
	}
	return func() {
		unclaim()
		s.meter.touch("")
	}, nil
}

// survey observes all that a quota counts.
func (s *stateDir) survey(disk bool) (allowance.Holdings, error) {
	held, err := s.surveyWorkspaces()
	if err != nil || !disk {
		return held, err
	}
	volumes, err := s.volumes.List()
	if err != nil {
		return nil, err
	}
	for _, v := range volumes {
		held["volumes/"+v.Name] = api.Resources{DiskBytes: v.SizeBytes}
	}
	for _, t := range s.builtTemplates() {
		held["templates/"+t.Name] = api.Resources{DiskBytes: t.SizeBytes}
	}
	_, err = s.surveySnapshots(held)
	return held, err
}

func (s *stateDir) builtTemplates() []api.Template {
	return slices.DeleteFunc(templates.List(s.cache), func(t api.Template) bool { return t.Kind != "built" })
}

func (s *stateDir) surveyWorkspaces() (allowance.Holdings, error) {
	s.moving.RLock()
	defer s.moving.RUnlock()
	held := allowance.Holdings{}
	all, err := s.names()
	for _, name := range all {
		w, gone := s.observe(name)
		if gone != nil {
			continue
		}
		running := w.state == api.Running
		if w.usable() != nil {
			running, _ = supervisorapi.Running(w.dir)
		}
		held[w.holder()] = w.resources(running)
	}
	return held, err
}

// countedFiles are those that cost nothing more.
type countedFiles map[string]struct{}

// add gives the bytes under dir that were not counted yet.
func (c countedFiles) add(dir string) (bytes int64) {
	files, _ := meter.Files(dir)
	for name, size := range files {
		if _, counted := c[name]; !counted {
			c[name], bytes = struct{}{}, bytes+size
		}
	}
	return bytes
}

// surveySnapshots counts each file once, and those of the booted templates not at all.
func (s *stateDir) surveySnapshots(held allowance.Holdings) (countedFiles, error) {
	counted := countedFiles{}
	counted.add(s.home.Bases())
	entries, err := os.ReadDir(s.home.Snapshots())
	for _, e := range entries {
		held["snapshots/"+e.Name()] = api.Resources{DiskBytes: counted.add(string(s.home.Snapshot(e.Name()).Machine()))}
	}
	return counted, err
}
