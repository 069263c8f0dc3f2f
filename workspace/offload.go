package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/layerstore"
	"sbx/workspace/internal/volumes"
)

// Offload moves the disk and the memory of a sleeping workspace to a store. Its records stay, and so
// do its named volumes, which must outlive it. It can be used while its layers are sent, and then stays.
func (s *storage) Offload(ctx context.Context, name string, req api.StoreRequest) (api.Workspace, error) {
	if _, err := s.observe(name); err != nil {
		return api.Workspace{}, err
	}
	store, err := s.stores.openNamed(ctx, req.Store)
	if err != nil {
		return api.Workspace{}, err
	}
	return s.offload(ctx, name, store)
}

var errInUse = errors.New("was used meanwhile")

func (s *storage) offload(ctx context.Context, name string, store reached) (info api.Workspace, _ error) {
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return info, err
	}
	defer release()
	captured, again := layout.Machine(filepath.Join(scratch, "sent")), layout.Machine(filepath.Join(scratch, "now"))
	var a about
	info, err = s.change(ctx, name, func(ctx context.Context, w *workspace) error {
		if w.state == api.Running {
			return problem.New(problem.Conflict, "%s is running, and only a sleeping workspace can be offloaded", name).Next("run `sbx pause %s` first", name)
		}
		if away := w.machine.Offloaded; away != nil {
			if at, _ := layerstore.ParseAddress(away.Address); at.Place == store.Place {
				return nil
			}
		}
		a = s.aboutWorkspace(w, time.Now())
		return s.power.capture(ctx, w, captured)
	})
	if err != nil || a.Workspace == nil {
		return info, err
	}
	m, err := s.describeCapture(ctx, captured, &a)
	if err != nil {
		return info, err
	}
	away, settle, err := s.sendOffload(ctx, layerstore.Send{Store: store.Store, Manifest: m, Dir: captured, Verify: true, Step: "Offloading " + name}, store.endpoint, a)
	defer settle()
	if err != nil {
		return info, err
	}
	return s.change(ctx, name, func(ctx context.Context, w *workspace) error {
		used := problem.New(problem.Conflict, "%s %w, so it stays on this host", name, errInUse).Next("offload it again when it sleeps; only what has changed is sent")
		if w.record.ID != a.Workspace.Record.ID || w.state == api.Running {
			return used
		}
		if w.machine.Offloaded != nil {
			return nil
		}
		if err := s.power.capture(ctx, w, again); err != nil {
			return err
		}
		if now, err := s.describeCapture(ctx, again, new(about)); err != nil || now.Contents() != m.Contents() {
			return cmp.Or[error](err, used)
		}
		w.machine.Offloaded = away
		if err := cmp.Or(fault.At("offloading"), context.Cause(ctx)); err != nil {
			return err
		}
		if err := w.machine.Write(w.dir.Machine()); err != nil {
			return err
		}
		_ = os.Remove(s.unwantedPath(away.Address)) // the record spares it anyway
		s.audit(name).Record(api.AuditEvent{Kind: api.AuditOffloaded, Target: away.Address})
		for _, mount := range w.record.Volumes {
			progress.Notice(ctx, "the volume %s stays on this host too, since it outlives %s", mount.Volume, name)
		}
		if err := fault.At("offloaded"); err != nil {
			return err
		}
		return s.shed(w, w.hasNamedVolume)
	})
}

// sendOffload writes a copy that is this host's own. Unless a record names it by the time of settle, it is deleted again.
func (s *storage) sendOffload(ctx context.Context, send layerstore.Send, endpoint string, a about) (_ *machine.Offload, settle func(), _ error) {
	at := send.Store.NewCopy(a.Workspace.Record.ID, api.StoredOffload)
	away := &machine.Offload{Address: at.String(), Endpoint: endpoint, Memory: send.Manifest.Has(storedMemory), Bytes: send.Manifest.DataBytes(), Metered: a.Metered}
	settle, err := s.doubt(away)
	if err == nil {
		err = s.seal(send.Manifest, a)
	}
	if err == nil {
		_, err = send.To(ctx, at)
	}
	away.SHA256 = send.Manifest.Digest()
	return away, settle, err
}

// hasNamedVolume reports whether the machine's volume of that index is no copy.
func (w *workspace) hasNamedVolume(i int) bool {
	return volumes.Owner(driver.VolumeDir(w.dir.Machine().Disk(), i)) != "" ||
		i < len(w.machine.Volumes) && slices.ContainsFunc(w.record.Volumes, func(m api.Mount) bool { return m.Path == w.machine.Volumes[i].Path })
}

// shed deletes what the store has of an offloaded workspace. A volume goes in one step, so one that is there is whole.
func (s *stateDir) shed(w *workspace, keepVolume func(i int) bool) error {
	dir := w.dir.Machine()
	entries, err := os.ReadDir(dir.Disk())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var going []string
	if machine.HasMemory(dir) {
		going = append(going, dir.Memory())
	}
	for _, e := range entries {
		path, kept := filepath.Join(dir.Disk(), e.Name()), false
		for i := range driver.MaxVolumes {
			kept = kept || path == driver.VolumeDir(dir.Disk(), i) && keepVolume(i)
		}
		if !kept {
			going = append(going, path)
		}
	}
	if len(going) == 0 {
		return nil
	}
	// Until the record is durable, a power cut could bring back one that needs these.
	if err := durable.Sync(string(dir)); err != nil {
		return err
	}
	trash, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	for i, path := range going {
		if err := os.Rename(path, filepath.Join(trash, strconv.Itoa(i))); err != nil {
			return err
		}
	}
	return errors.Join(durable.Sync(dir.Disk(), string(dir)), machine.Tidy(w.dir))
}
