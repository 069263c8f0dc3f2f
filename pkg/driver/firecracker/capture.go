package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/microvm"
)

// The files of a memory directory.
const (
	ramFile    = "ram"
	stateFile  = "state"
	recordFile = "firecracker.json"

	recordFormat = 1
)

type record struct {
	Version    program.Version `json:"version"`
	HostKernel string          `json:"host_kernel"`
}

func hostKernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

// capture freezes the guest, calls saveDisk, and saves the memory in dir. It
// may leave the guest frozen whatever the result.
//
// The last saved memory is copied while the guest still runs, and Firecracker
// writes the changed pages into that copy. Laying a sparse file of changes
// over it afterwards would trust holes to be exact to the page, which on ZFS or
// NFS they are not.
func (m *machine) capture(ctx context.Context, dir string, saveDisk func() error) error {
	if err := m.prepare(ctx, dir); err != nil {
		return err
	}
	// Opened now, because nothing may fail between the save and the switch to this file.
	ram, err := os.Open(filepath.Join(dir, ramFile))
	if err != nil {
		return err
	}
	if err := m.save(ctx, dir, saveDisk); err != nil {
		ram.Close()
		return err
	}
	if m.saved != nil {
		// The last close of a large deleted file is slow, and the guest is frozen.
		go m.saved.Close()
	}
	m.saved, m.checksum, m.lostTrack = ram, nil, false
	return nil
}

func (m *machine) prepare(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, stateFile), nil, 0o600); err != nil {
		return err
	}
	ram := filepath.Join(dir, ramFile)
	if m.saved == nil || m.lostTrack {
		return os.WriteFile(ram, nil, 0o600)
	}
	last := fmt.Sprintf("/proc/self/fd/%d", m.saved.Fd())
	if err := microvm.CheckImage(ctx, last, m.checksum); err != nil {
		return err
	}
	if err := durable.Copy(last, ram); err != nil {
		return err
	}
	// Firecracker syncs the file during the freeze, which must not wait for this copy.
	return errors.Join(os.Chmod(ram, 0o600), durable.Sync(ram))
}

func (m *machine) save(ctx context.Context, dir string, saveDisk func() error) error {
	// Firecracker gets links to the files. Nothing is ever opened by a name in
	// the outbox, where a process that a guest took over could leave a trap.
	for _, name := range []string{ramFile, stateFile} {
		lent := filepath.Join(m.outbox, name)
		if err := os.Link(filepath.Join(dir, name), lent); err != nil {
			return err
		}
		defer os.Remove(lent)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	ctx = uncancelable(ctx)
	if err := m.api.Pause(ctx); err != nil {
		return err
	}
	if err := saveDisk(); err != nil {
		return err
	}
	err := m.api.Save(ctx, path.Join(captureName, stateFile), path.Join(captureName, ramFile), m.lostTrack)
	if err != nil && !api.KeptChanges(err) {
		m.lostTrack = true
	}
	return err
}

// seal finishes a memory directory, whose other files Firecracker has synced.
func (m *machine) seal(ctx context.Context, dir string) error {
	if err := durable.WriteRecord(filepath.Join(dir, recordFile), recordFormat, record{m.version, hostKernel()}); err != nil {
		return err
	}
	sums, err := filesum.Write(ctx, dir, nil)
	if sum, ok := sums[ramFile]; ok {
		m.checksum = &sum
	}
	return err
}
