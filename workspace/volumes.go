package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"sbx/gitsync"
	"sbx/internal/base/attempt"
	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/machine"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/volumes"
)

// CreateVolume makes an empty volume.
func (m *Manager) CreateVolume(req api.VolumeRequest) (api.Volume, error) {
	return m.CreateVolumeContext(context.Background(), req)
}

// CreateVolumeContext is [Manager.CreateVolume] for a call that [Manager.FindVolume] may be asked about.
func (m *Manager) CreateVolumeContext(ctx context.Context, req api.VolumeRequest) (api.Volume, error) {
	shape, err := shapeOf(api.CreateRequest{DiskBytes: req.SizeBytes})
	if err != nil {
		return api.Volume{}, problem.New(problem.Invalid, "a volume cannot have %s", units.FormatSize(req.SizeBytes)).
			Next("choose --size from %s to %s", units.FormatSize(minDisk), units.FormatSize(maxDisk))
	}
	unclaim, err := m.claim(ctx, "the volume "+req.Name, "volumes/"+req.Name, api.Resources{DiskBytes: shape.DiskBytes})
	if err != nil {
		return api.Volume{}, err
	}
	defer unclaim()
	staged, release, err := m.machines.Stage()
	if err != nil {
		return api.Volume{}, err
	}
	defer release()
	return m.volumes.Create(req.Name, cmp.Or(attempt.ID(ctx), rand.Text()), shape.DiskBytes, staged)
}

// Volumes describes every volume.
func (m *Manager) Volumes() ([]api.Volume, error) { return m.volumes.List() }

// RemoveVolume deletes a volume that no workspace has. The copies in forks and snapshots stay.
func (m *Manager) RemoveVolume(name string) error {
	purge, err := m.volumes.Retire(name, m.machines.Retire)
	if err != nil {
		return err
	}
	defer m.meter.touch("")
	return purge()
}

func tooManyVolumes() error {
	return problem.New(problem.Invalid, "a workspace can have %d volumes, with the copies that it has from a snapshot", driver.MaxVolumes).Next("use fewer")
}

func within(inner, outer string) bool { return strings.HasPrefix(inner+"/", outer+"/") }

// cleanMounts refuses paths at which a volume would break the guest, or be hidden by another.
func cleanMounts(asked []api.Mount) (mounts []api.Mount, _ error) {
	if len(asked) > driver.MaxVolumes {
		return nil, tooManyVolumes()
	}
	for _, mount := range asked {
		mount.Path = path.Clean(mount.Path)
		system := slices.ContainsFunc([]string{"/proc", "/sys", "/dev", "/run", payload.Dir}, func(dir string) bool { return within(mount.Path, dir) }) ||
			slices.Contains([]string{"/", "/bin", "/etc", "/lib", "/sbin", "/usr"}, mount.Path)
		if !path.IsAbs(mount.Path) || system || len(mount.Path) > 1024 || strings.ContainsFunc(mount.Path, unicode.IsControl) {
			return nil, problem.New(problem.Invalid, "a volume cannot be at %.200q", mount.Path).Next("give an absolute path that the system does not need, such as /data")
		}
		for _, other := range mounts {
			if other.Volume == mount.Volume || within(other.Path, mount.Path) || within(mount.Path, other.Path) {
				return nil, problem.New(problem.Invalid, "%q at %s and %q at %s overlap", other.Volume, other.Path, mount.Volume, mount.Path).
					Next("name each volume once, and none inside another")
			}
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

func (c *creation) checkVolumes(mounts []api.Mount, d driver.Volumes) error {
	for _, mount := range mounts {
		if _, err := c.volumes.Check(mount.Volume, "", d); err != nil {
			return err
		}
	}
	return nil
}

// refuseCoveredCheckouts keeps a clone from being unpacked over the work that a volume holds.
func refuseCoveredCheckouts(mounts []api.Mount, repos []gitsync.Repo) error {
	for _, mount := range mounts {
		for _, repo := range repos {
			if within(repo.Dir, mount.Path) {
				return problem.New(problem.Invalid, "the volume %s at %s would hold the checkout %s", mount.Volume, mount.Path, repo.Dir).
					Next("put it beside the checkout, or at a directory inside it")
			}
		}
	}
	return nil
}

// claimedVolumes has none for a workspace that is being created. Of two such, the first to be lent a volume has it.
func (s *stateDir) claimedVolumes(name string) []api.Mount {
	r, err := readRecord(s.home.Workspace(name))
	if err != nil || s.pending(r) {
		return nil
	}
	return r.Volumes
}

// mendVolumeTags keeps a volume from being taken for a copy, and deleted with the machine. The caller has the workspace's lock.
func (s *stateDir) mendVolumeTags(w *workspace) (err error) {
	for _, mount := range w.record.Volumes {
		if at := slices.IndexFunc(w.machine.Volumes, func(v machine.Volume) bool { return v.Path == mount.Path }); at >= 0 && w.state != api.Creating {
			err = errors.Join(err, s.volumes.MendTag(mount.Volume, driver.VolumeDir(w.dir.Machine().Disk(), at)))
		}
	}
	return err
}

// attachVolumes gives a workspace that is not running the volumes that it lacks,
// in place of any copies from a snapshot. Each step can be repeated after a crash.
func (p *power) attachVolumes(ctx context.Context, w *workspace) error {
	if err := cmp.Or(p.recall(ctx, w), p.mendVolumeTags(w)); err != nil {
		return err
	}
	for _, mount := range w.record.Volumes {
		at := slices.IndexFunc(w.machine.Volumes, func(v machine.Volume) bool { return v.Path == mount.Path })
		if at < 0 {
			at = len(w.machine.Volumes)
		}
		dir := driver.VolumeDir(w.dir.Machine().Disk(), at)
		if volumes.Owner(dir) != "" {
			continue
		}
		if at == driver.MaxVolumes {
			return tooManyVolumes()
		}
		d, err := p.drivers.Get(w.machine.Driver)
		if err != nil {
			return err
		}
		bytes, err := p.volumes.Check(mount.Volume, w.name, d)
		if err != nil {
			return err
		}
		if w.state != api.Creating || w.record.Snapshot != "" {
			if machine.HasMemory(w.dir.Machine()) {
				progress.Notice(ctx, "%s boots from its disk, with the snapshot's files but not its processes, because it gets the volume %s as that is now", w.name, mount.Volume)
			}
		}
		if err := machine.DropMemory(w.dir); err != nil {
			return err
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		w.machine.Volumes = slices.Replace(w.machine.Volumes, at, min(at+1, len(w.machine.Volumes)), machine.Volume{Mount: agentproto.Mount{Path: mount.Path}, Bytes: bytes})
		if err := w.machine.Write(w.dir.Machine()); err != nil {
			return err
		}
		if err := p.volumes.Lend(ctx, mount.Volume, w.name, d, dir); err != nil {
			return err
		}
		if err := fault.At("volume-lent"); err != nil {
			return err
		}
	}
	return p.takeOverVolumes(ctx, w)
}

// takeOverVolumes is for those that another driver of the same kind had last.
func (p *power) takeOverVolumes(ctx context.Context, w *workspace) error {
	for _, other := range p.drivers {
		releaser, releases := other.Driver.(driver.VolumeReleaser)
		for i := 0; releases && other.Name != w.machine.Driver && i < len(w.machine.Volumes); i++ {
			if err := releaser.ReleaseVolume(ctx, driver.VolumeDir(w.dir.Machine().Disk(), i)); err != nil {
				return problem.New(problem.From(err).Code, "the volume at %s cannot be taken over from the driver %s: %w", w.machine.Volumes[i].Path, other.Name, err).
					Next("use it with --driver %s, or see `sbx doctor --state`", other.Name)
			}
		}
	}
	return nil
}

func (w *workspace) mounts() []api.Mount {
	mounts := append([]api.Mount{}, w.record.Volumes...)
	for _, v := range w.machine.Volumes {
		if !slices.ContainsFunc(mounts, func(m api.Mount) bool { return m.Path == v.Path }) {
			mounts = append(mounts, api.Mount{Path: v.Path})
		}
	}
	return mounts
}
