package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	"sbx/internal/base/names"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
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
	checks := []api.Check{}
	for _, name := range all {
		if w, err := h.observe(name); err == nil {
			checks = append(checks, h.verifyWorkspace(ctx, w))
		}
	}
	for _, s := range snapshots {
		check := api.Check{Name: "snapshot " + s.Name, Status: "ok", Detail: "records and disk are whole"}
		_, contents, err := h.snapshots.Inspect(s.Name)
		if err == nil {
			err = h.verifyDisk(ctx, contents, h.home.Snapshot(s.Name).Machine())
		}
		if err != nil {
			check = damage(check, err, "its workspace, and what was made from it, have links of their own to the files; `sbx snapshot rm "+s.Name+"` deletes it")
		} else {
			check = verifyMemory(ctx, check, h.home.Snapshot(s.Name).Machine())
		}
		checks = append(checks, check)
	}
	for _, v := range disks {
		check := api.Check{Name: "volume " + v.Name, Status: "ok", Detail: "its record is whole and its data is there"}
		if v.Problem != "" {
			check = damage(check, errors.New(v.Problem), "snapshots of a workspace that had it hold copies")
		}
		checks = append(checks, check)
	}
	return checks, context.Cause(ctx)
}

func damage(check api.Check, err error, remedy string) api.Check {
	if errors.Is(err, durable.ErrNewer) {
		remedy = "upgrade sbx; nothing is damaged"
	}
	return api.Check{Name: check.Name, Status: "fail", Detail: err.Error(), Remedy: remedy}
}

func (h *housekeeping) verifyWorkspace(ctx context.Context, w *workspace) api.Check {
	check := api.Check{Name: "workspace " + w.name, Status: "ok", Detail: "records and disk are whole"}
	rescue := fmt.Sprintf("`sbx create %s --rescue %s` gives a workspace with", names.WithSuffix(w.name, "-rescue"), w.name)
	switch w.state {
	case api.Broken:
		return damage(check, w.damage, rescue+" its files")
	case api.Creating, api.Running:
		check.Detail = "its records are whole; its disk is in use, and was not read"
	default:
		// It may have been woken meanwhile, and then its disk changes under the check.
		if err := h.verifyDisk(ctx, w.machine, w.dir.Machine()); err != nil {
			if running, _ := supervisorapi.Running(w.dir); !running {
				return damage(check, err, rescue+" what can be read of its files, and `sbx snapshot ls "+w.name+"` lists its earlier states")
			}
		}
		check = verifyMemory(ctx, check, w.dir.Machine())
	}
	if _, err := timers.Read(w.dir); err != nil {
		return api.Check{Name: check.Name, Status: "warn", Detail: err.Error(), Remedy: "nothing else is lost; `sbx ttl " + w.name + " --idle 30m` writes its timers anew"}
	}
	return check
}

func (h *housekeeping) verifyDisk(ctx context.Context, contents machine.Record, dir layout.Machine) error {
	progress.Step(ctx, "Reading %s", filepath.Base(filepath.Dir(string(dir))))
	d, err := h.drivers.Get(contents.Driver)
	if err != nil {
		return err
	}
	return d.CheckDisk(ctx, dir.Disk())
}

func verifyMemory(ctx context.Context, check api.Check, dir layout.Machine) api.Check {
	saved, err := machine.ReadMemory(dir.Memory())
	if err == nil {
		err = saved.Check(ctx, dir.Memory(), machine.Everything)
	}
	// A workspace that has been woken meanwhile has no saved memory left.
	if err != nil && machine.HasMemory(dir) {
		return damage(check, err, "its files are safe; it boots from its disk, without its processes")
	}
	return check
}
