package workspace

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

// Import makes a snapshot from an archive, and says how it will start here.
func (s *snapshotting) Import(ctx context.Context, name string, archive io.Reader) (api.Snapshot, error) {
	var contents machine.Record
	var saved machine.Memory
	info, err := s.snapshots.Import(ctx, name, archive, func(dir layout.Machine) (err error) {
		if contents, err = s.admitMachine(dir); err != nil && !errors.Is(err, durable.ErrNewer) {
			return problem.New(problem.Invalid, "the archive holds no machine that can be run: %v", err).Next("export it again; nothing was changed")
		}
		saved, _ = machine.ReadMemory(dir.Memory()) // a start says what is wrong with it
		return err
	})
	if err != nil {
		return info, err
	}
	s.tellHowItStarts(ctx, info.Name, contents.Driver, info.Memory, saved.Runtime.Fingerprint)
	return info, nil
}

// tellHowItStarts is for a machine from elsewhere, whose memory was saved on a runtime with that fingerprint.
func (s *stateDir) tellHowItStarts(ctx context.Context, name, driverName string, memory bool, fingerprint string) {
	if choice, err := s.drivers.Choose(ctx, driverName); err != nil {
		progress.Notice(ctx, "%s needs the driver %s, which does not work here: %v", name, driverName, err)
	} else if memory && fingerprint != choice.Runtime.Fingerprint {
		progress.Notice(ctx, "%s will boot from its disk, without its processes: it was saved on %.200q, and this is %q", name, fingerprint, choice.Runtime.Fingerprint)
	}
}

// admitMachine checks a stranger's record. It takes away the access to repositories, even if this host sealed it.
func (s *snapshotting) admitMachine(dir layout.Machine) (machine.Record, error) {
	contents, err := machine.Read(dir)
	if err != nil {
		return contents, err
	}
	if err := s.checkMachine(contents); err != nil {
		return contents, err
	}
	if _, err := os.ReadDir(dir.Disk()); err != nil {
		return contents, errors.New("it has no disk")
	}
	contents.Git.Grant, contents.Git.Seal = checkouts.Grant{}, nil
	return contents, contents.Write(dir)
}

func (s *stateDir) checkMachine(contents machine.Record) error {
	if _, err := s.drivers.Get(contents.Driver); err != nil {
		return err
	}
	// It would have this host fetch, and later delete, an address of the stranger's choice.
	if contents.Offloaded != nil {
		return errors.New("it has no disk")
	}
	shape := contents.Shape
	oddVolume := func(v machine.Volume) bool { return v.Bytes < minDisk || v.Bytes > maxDisk }
	if shape.CPUs < 1 || shape.CPUs > maxCPUs || shape.MemoryBytes < minMemory || shape.MemoryBytes > maxDisk || shape.DiskBytes < minDisk || shape.DiskBytes > maxDisk ||
		len(contents.Volumes) > driver.MaxVolumes || slices.ContainsFunc(contents.Volumes, oddVolume) {
		return errors.New("its sizes are impossible")
	}
	return nil
}
