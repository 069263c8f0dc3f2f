package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

// readRemoved is observe for a removed workspace.
func (s *stateDir) readRemoved(k removedWorkspace) *workspace {
	w := &workspace{name: k.name, dir: s.home.RemovedWorkspace(k.id()), state: api.Stopped}
	var recordErr, machineErr error
	w.record, recordErr = readRecord(w.dir)
	w.machine, machineErr = machine.Read(w.dir.Machine())
	if w.damage = cmp.Or(recordErr, machineErr); w.damage != nil {
		w.state = api.Broken
	}
	return w
}

// Removed describes the workspaces that can be undeleted, oldest first.
func (r *removal) Removed() ([]api.RemovedWorkspace, error) {
	all, err := r.removedWorkspaces()
	list := []api.RemovedWorkspace{}
	for _, k := range all {
		w := r.readRemoved(k)
		info := api.RemovedWorkspace{
			ID: k.id(), Name: k.name, RemovedAt: k.at, ExpiresAt: k.expiresAt(),
			Template: w.machine.Template, Repo: w.machine.Repo, Labels: w.record.Labels,
		}
		if info.Labels == nil {
			info.Labels = map[string]string{}
		}
		if w.damage != nil {
			if _, err := os.Lstat(string(w.dir)); errors.Is(err, fs.ErrNotExist) {
				continue // It has just gone.
			}
			info.Problem = w.damage.Error()
		}
		list = append(list, info)
	}
	return list, err
}

// Undelete brings a removed workspace back, stopped. which is an ID, or a name for the last that had it.
func (e *expiry) Undelete(ctx context.Context, which string, req api.UndeleteRequest) (api.Workspace, error) {
	k, found, err := e.findRemoved(which)
	if !found {
		return api.Workspace{}, cmp.Or(err, e.notKept(which))
	}
	name := cmp.Or(req.As, k.name)
	if err := names.CheckWorkspace(name); err != nil {
		return api.Workspace{}, err
	}
	inUse := problem.New(problem.Exists, "there is already a workspace named %s", name).Next("bring the removed one back beside it: sbx undelete %s --as NAME", which)
	// As at a create, a free name is busy only until a removal has finished.
	ctx, release, err := e.locks.lockUnless(ctx, name, func() bool { return e.exists(name) })
	if errors.Is(err, errGaveUp) {
		return api.Workspace{}, inUse
	} else if err != nil {
		return api.Workspace{}, err
	}
	defer release()
	if e.exists(name) {
		return api.Workspace{}, inUse
	}
	if err := e.bringBack(ctx, k, name); err != nil {
		return api.Workspace{}, explain(ctx, err)
	}

	w, err := e.observe(name)
	if err != nil {
		return api.Workspace{}, err
	}
	if w.state == api.Broken {
		progress.Notice(ctx, "%s is as broken as it was; `sbx create %s --rescue %[1]s` gives a workspace with its files", name, names.WithSuffix(name, "-rescue"))
	} else if w.machine.Offloaded != nil && len(w.record.Volumes) == 0 {
		return e.describe(name)
	} else if err := e.power.attachVolumes(ctx, w); err != nil {
		progress.Notice(ctx, "%s gets its volumes only at its next start: %v", name, err)
	}
	return e.describe(name)
}

// bringBack readies a removed workspace where it is, so that one rename commits.
func (e *expiry) bringBack(ctx context.Context, k removedWorkspace, name string) error {
	_, release, err := e.locks.lock(ctx, k.id())
	if err != nil {
		return err
	}
	defer release()
	w := e.readRemoved(k)
	if _, err := os.Lstat(string(w.dir)); errors.Is(err, fs.ErrNotExist) {
		return e.notKept(k.id())
	}
	unclaim, err := e.claim(ctx, "undeleting "+k.name, cmp.Or(w.record.ID, "workspaces/"+name), w.resources(false))
	if err != nil {
		return err
	}
	defer unclaim()
	if err := e.settleRemoved(ctx, k); err != nil {
		return err
	}
	if w.name = name; w.state != api.Broken {
		if err := cmp.Or(w.forgetOffloadedMemory(), e.replaceLostVolumes(ctx, w)); err != nil {
			return err
		}
	}
	// Its forwards ended with it, and their ports may be another's by now.
	if err := durable.Remove(w.dir.Forwards()); err != nil {
		return err
	}
	// A TTL that ran out meanwhile would put it away again at once.
	settings, _ := timers.Read(w.dir)
	if settings.Due(time.Now()) {
		settings.ExpiresAt, settings.TTL = time.Time{}, 0
		if err := settings.Write(w.dir); err != nil {
			return err
		}
		progress.Notice(ctx, "the TTL of %s ran out while it was removed, so it has none; `sbx ttl %[1]s` sets one", name)
	}
	if err := cmp.Or(fault.At("undeleting"), context.Cause(ctx)); err != nil {
		return err
	}
	err = durable.RenameNew(string(w.dir), string(e.home.Workspace(name)))
	// It may be in place all the same, if only the sync failed.
	if e.exists(name) {
		e.noteRenames(name)
		e.workspaceAlarms.Put(name, settings.ExpiresAt)
		e.remindOfOffload(name, settings)
		e.audit(name).Record(api.AuditEvent{Kind: api.AuditUndeleted, Target: k.id()})
	}
	return errors.Join(err, durable.Sync(e.home.Removed()))
}

// replaceLostVolumes gives a workspace an empty disk of its own for each volume
// that has since been deleted or lent to another. It could not start otherwise.
func (e *expiry) replaceLostVolumes(ctx context.Context, w *workspace) error {
	if len(w.record.Volumes) == 0 {
		return nil
	}
	d, err := e.drivers.Get(w.machine.Driver)
	if err != nil {
		return err
	}
	var left []api.Mount
	for _, mount := range w.record.Volumes {
		_, lost := e.volumes.Check(mount.Volume, w.name, d)
		if lost == nil {
			left = append(left, mount)
			continue
		}
		if at := slices.IndexFunc(w.machine.Volumes, func(v machine.Volume) bool { return v.Path == mount.Path }); at >= 0 {
			dir := driver.VolumeDir(w.dir.Machine().Disk(), at)
			if err := os.RemoveAll(dir); err != nil {
				return err
			}
			if err := d.NewVolume(ctx, dir, w.machine.Volumes[at].Bytes); err != nil {
				return err
			}
			if err := durable.Sync(w.dir.Machine().Disk()); err != nil {
				return err
			}
		}
		progress.Notice(ctx, "%s comes back with nothing at %s, because %v", w.name, mount.Path, lost)
	}
	if len(left) == len(w.record.Volumes) {
		return nil
	}
	w.record.Volumes = left
	return w.record.write(w.dir)
}

func (s *stateDir) notKept(which string) error {
	missing := problem.New(problem.NotFound, "no removed workspace is kept as %.100q", which)
	snapshots, _ := s.snapshots.List() // only for the advice
	for _, kept := range slices.Backward(snapshots) {
		if kept.ExpiresAt != nil && strings.HasPrefix(kept.Name, which+"-expired-") {
			return missing.Next("one of that name expired; bring it back with `sbx create %s --from %s`", which, kept.Name)
		}
	}
	return missing.Next("`sbx undelete --list` shows what is kept")
}

// missing is notFound, with the way back if there is one.
func (s *stateDir) missing(name string) error {
	_, kept, _ := s.findRemoved(name)
	switch now, missing := s.RenamedFrom(name), problem.From(names.NoWorkspace(name)); {
	case kept && len(now) > 0:
		return missing.Next("one of that name is now named %s, and another was removed; `sbx undelete %s` brings that back", now[0], name)
	case kept:
		return missing.Next("it was removed; `sbx undelete %s` brings it back", name)
	case len(now) > 0:
		return missing.Next("it is now named %s", now[0])
	}
	return names.NoWorkspace(name)
}
