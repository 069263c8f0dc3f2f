package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"

	"sbx/internal/base/checked"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
	"sbx/workspace/internal/volumes"
)

// Verify reads all that a state directory stores, and changes nothing. It needs no daemon.
// Each check that fails has as its remedy what can still be saved.
func Verify(ctx context.Context, home layout.Home, cache layout.Cache) ([]api.Check, error) {
	return newManager(home, cache, slog.New(slog.DiscardHandler), drivers.New(home, cache), supervisorapi.Processes{}).verify(ctx)
}

func (h *housekeeping) verify(ctx context.Context) ([]api.Check, error) {
	all, err := h.names()
	if errors.Is(err, fs.ErrNotExist) {
		return []api.Check{}, nil
	}
	snapshots, snapshotsErr := h.snapshots.List()
	disks, volumesErr := h.volumes.List()
	if err := errors.Join(err, snapshotsErr, volumesErr); err != nil {
		return nil, err
	}
	ctx = checked.Remember(ctx)
	checks := []api.Check{}
	// What is removed while it is read seems damaged, and is left out.
	add := func(dir string, check api.Check) {
		if _, err := os.Lstat(dir); err == nil {
			checks = append(checks, check)
		}
	}
	for _, name := range all {
		if w, err := h.observe(name); err == nil {
			add(string(w.dir), h.verifyWorkspace(ctx, w, disks))
		}
	}
	for _, s := range snapshots {
		add(string(h.home.Snapshot(s.Name)), h.verifySnapshot(ctx, s.Name))
	}
	for _, v := range disks {
		add(string(h.home.Volume(v.Name)), h.verifyVolume(ctx, v))
	}
	removed, _ := h.removedWorkspaces() // `sbx undelete --list` reports a failure.
	for _, k := range removed {
		add(string(h.home.RemovedWorkspace(k.id())), h.verifyRemoved(ctx, k))
	}
	bases, setups := h.warm.Keys()
	for _, key := range bases {
		add(string(h.home.Base(key)), h.verifyCapture(ctx, "base "+key, h.home.Base(key)))
	}
	for _, key := range setups {
		add(string(h.home.Setup(key)), h.verifyCapture(ctx, "set-up "+key, h.home.Setup(key).Machine()))
	}
	return checks, context.Cause(ctx)
}

func whole(name string) api.Check {
	return api.Check{Name: name, Status: "ok", Detail: "records and disk are whole"}
}

func damage(check api.Check, err error, remedy string) api.Check {
	if errors.Is(err, driver.ErrNothingLost) {
		return api.Check{Name: check.Name, Status: "warn", Detail: err.Error(), Remedy: "none is needed; it can be used as it is"}
	}
	if errors.Is(err, durable.ErrNewer) {
		remedy = "upgrade sbx; nothing is damaged"
	}
	return api.Check{Name: check.Name, Status: "fail", Detail: err.Error(), Remedy: remedy}
}

func (h *housekeeping) verifyWorkspace(ctx context.Context, w *workspace, all []api.Volume) api.Check {
	check, dir, source := whole("workspace "+w.name), w.dir.Machine(), rescueSource{name: w.name}
	switch w.state {
	case api.Broken:
		return damage(check, w.damage, source.remedy(dir))
	case api.Creating:
		check.Detail = "its records are whole; its disk is being made, and was not read"
		return check
	case api.Running:
		check.Detail = "its records are whole, and so is all of its disk that has checksums"
	}
	if w.machine.Offloaded != nil {
		if check = h.verifyOffload(ctx, check, w.machine.Offloaded); check.Status == "fail" {
			return check
		}
	}
	for _, v := range all {
		if v.Workspace != w.name || v.Kind == "" {
			continue
		}
		// Without its tag, the data cannot be told from a copy.
		if _, err := h.findVolumeSource(rescueSource{kind: volumeSource, name: v.Name}, fs.ErrNotExist); err != nil {
			return damage(check, fmt.Errorf("its volume %s cannot be found: the %s beside its data is damaged or missing, unless a restore is under way", v.Name, layout.VolumeTag("")), "its next start or its removal writes that anew; "+source.remedy(dir))
		}
	}
	check = h.verifyDisks(ctx, check, w.machine, dir, source.remedy(dir)+"; `sbx snapshot ls "+w.name+"` lists its earlier states")
	if check.Status == "fail" {
		return check
	}
	if w.state != api.Running && w.machine.Offloaded == nil {
		check = verifyMemory(ctx, check, dir)
	}
	if _, err := timers.Read(w.dir); err != nil {
		return api.Check{Name: check.Name, Status: "warn", Detail: err.Error(), Remedy: "nothing else is lost; `sbx ttl " + w.name + " --idle 30m` writes its timers anew"}
	}
	return check
}

func (h *housekeeping) verifySnapshot(ctx context.Context, name string) api.Check {
	check, dir := whole("snapshot "+name), h.home.Snapshot(name).Machine()
	remedy := rescueSource{kind: snapshotSource, name: name}.remedy(dir) + "; `sbx snapshot rm " + name + "` deletes it"
	_, contents, err := h.snapshots.Inspect(name)
	if err != nil {
		return damage(check, err, remedy)
	}
	if check = h.verifyDisks(ctx, check, contents, dir, remedy); check.Status == "fail" {
		return check
	}
	return verifyMemory(ctx, check, dir)
}

func (h *housekeeping) verifyVolume(ctx context.Context, v api.Volume) api.Check {
	check := whole("volume " + v.Name)
	remedy := rescueSource{kind: volumeSource, name: v.Name}.command() + " gives a workspace with what can be read of its files; snapshots of a workspace that had it hold copies"
	switch data := h.home.Volume(v.Name).Data(); {
	case v.Problem != "":
		return damage(check, errors.New(v.Problem), remedy)
	case v.Workspace != "":
		check.Detail = "its record is whole; its disk is checked with the workspace " + v.Workspace
	case v.Kind != "":
		progress.Step(ctx, "Reading %s", check.Name)
		err := h.drivers.CheckVolume(ctx, v.Kind, data)
		// A workspace may have taken it meanwhile.
		if _, gone := os.Lstat(data); err != nil && gone == nil {
			return damage(check, err, remedy)
		}
	}
	return check
}

// verifyRemoved only warns, since removal is how a user is rid of damage.
func (h *housekeeping) verifyRemoved(ctx context.Context, k removedWorkspace) api.Check {
	check, dir := whole("removed "+k.id()), h.home.RemovedWorkspace(k.id()).Machine()
	remedy := "if it is still wanted, run `sbx undelete " + k.id() + "` and check again"
	if contents, err := machine.Read(dir); err != nil {
		check = damage(check, err, remedy)
	} else if contents.Offloaded != nil {
		check = h.verifyOffload(ctx, check, contents.Offloaded)
	} else {
		contents.Volumes = nil // Those that were not copies have gone home.
		check = h.verifyDisks(ctx, check, contents, dir, remedy)
	}
	if check.Status == "fail" {
		check.Status = "warn"
	}
	return check
}

func (h *housekeeping) verifyCapture(ctx context.Context, name string, dir layout.Machine) api.Check {
	const remedy = "`sbx prune` deletes it, and it is made again when it is needed; if it is damaged again, delete $SBX_CACHE too"
	contents, err := machine.Read(dir)
	if err != nil {
		return damage(whole(name), err, remedy)
	}
	check := h.verifyDisks(ctx, whole(name), contents, dir, remedy)
	if check.Status == "ok" {
		if check = verifyMemory(ctx, check, dir); check.Status != "ok" {
			check.Remedy = remedy
		}
	}
	return check
}

// verifyDisks reads the disk of a machine, and its volumes. Of one that is offloaded, only the named volumes are here.
func (h *housekeeping) verifyDisks(ctx context.Context, check api.Check, contents machine.Record, dir layout.Machine, remedy string) api.Check {
	progress.Step(ctx, "Reading %s", check.Name)
	d, err := h.drivers.Get(contents.Driver)
	if err != nil {
		return damage(check, fmt.Errorf("%s is damaged: %w", dir.Record(), err), remedy)
	}
	read := func(prefix, disk string) {
		err := d.CheckDisk(ctx, disk)
		if err == nil {
			return
		}
		found := damage(check, fmt.Errorf("%s%w", prefix, err), remedy)
		if check.Status != "ok" {
			found.Detail = check.Detail + "; " + found.Detail
		}
		if check.Status == "fail" {
			found.Status, found.Remedy = check.Status, check.Remedy
		}
		check = found
	}
	here := contents.Offloaded == nil
	if here {
		read("", dir.Disk())
	}
	for i, v := range contents.Volumes {
		if data := driver.VolumeDir(dir.Disk(), i); here || volumes.Owner(data) != "" {
			read(fmt.Sprintf("in its volume at %q, ", v.Path), data)
		}
	}
	return check
}

func verifyMemory(ctx context.Context, check api.Check, dir layout.Machine) api.Check {
	saved, err := machine.ReadMemory(dir.Memory())
	if err == nil {
		err = saved.Check(ctx, dir.Memory(), machine.Everything)
	}
	// A workspace that has been woken meanwhile has no saved memory left, or that of a later pause.
	if now, _ := machine.ReadMemory(dir.Memory()); err != nil && machine.HasMemory(dir) && now.SavedAt.Equal(saved.SavedAt) {
		return damage(check, err, "its files are safe; it boots from its disk, without its processes")
	}
	return check
}
