package room

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
)

// startDisk is for the records, logs and first writes of a guest.
const startDisk = 256 * units.KiB

// weigher gives nil for a machine that cannot be read. The work on it says what is wrong.
func (l *Ledger) weigher(dir layout.Machine) (driver.Weigher, driver.Shape) {
	record, err := machine.Read(dir)
	if err != nil {
		return nil, record.Shape
	}
	d, _ := l.drivers(record.Driver)
	weigher, _ := d.(driver.Weigher)
	return weigher, record.Shape
}

// ToStart is what it takes to restore a machine, or to boot it if it has no memory.
func (l *Ledger) ToStart(dir layout.Machine) Need {
	need := Need{Disk: startDisk}
	if weigher, shape := l.weigher(dir); weigher != nil {
		spec := driver.Spec{Shape: shape}
		if machine.HasMemory(dir) {
			spec.Memory = dir.Memory()
		}
		need.Memory, need.Mapped = weigher.WeighStart(spec)
	}
	return need
}

// ToClone is what it takes to clone a machine within the state directory.
func (l *Ledger) ToClone(dir layout.Machine) Need {
	if weigher, _ := l.weigher(dir); weigher != nil {
		if bytes := weigher.WeighClone(dir.Disk()); bytes > 0 && !l.hasReflinks() {
			return Need{Disk: bytes}
		}
	}
	return Need{}
}

func (l *Ledger) toSave(guest supervisorapi.Weight) Need {
	least, most := guest.ToSave(guest.Mapped > 0 && l.hasReflinks())
	return Need{Disk: least, Perhaps: most - least}
}

func (l *Ledger) hasReflinks() bool { return durable.HasReflinks(l.home.Scratch()) }

// AdmitClone is for a [machine.Store]. Either directory may be in the user's cache, on another file system.
func (l *Ledger) AdmitClone(ctx context.Context, src, dst layout.Machine) (release func(), _ error) {
	var need Need
	switch own := device(string(l.home)); {
	case device(filepath.Dir(string(dst))) != own:
	case device(string(src)) != own:
		need.Disk = host.Allocated(string(src))
	default:
		need = l.ToClone(src)
	}
	claim, err := l.Admit(ctx, "a copy of the disk", need)
	if err != nil {
		return nil, err
	}
	return claim.Release, nil
}

func device(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Dev
}
