package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

// QEMU can open no file that it may write. It is lent descriptors instead, in what it calls fd sets:
// one set for the saved devices, and one for each layer. The note on a descriptor is its access.

const devicesSet = 0

// maxDevicesBytes is far more than the state of a microvm's devices.
const maxDevicesBytes = 64 << 20

func fdsetPath(set int) string { return fmt.Sprint("/dev/fdset/", set) }

func (d *drive) fdset(l layer) int { return devicesSet + 1 + int(l)*(driver.MaxVolumes+1) + d.index }

// accessTo includes reading alone for the top layer too, since QEMU opens that again as it seals it.
func (d *drive) accessTo(l layer) []int {
	if l == d.top() {
		return []int{os.O_RDONLY, os.O_RDWR}
	}
	return []int{os.O_RDONLY}
}

func (m *machine) lend(f *os.File, access, set int) error {
	return m.qmp.send("add-fd", object{"fdset-id": set, "opaque": strconv.Itoa(access)}, f, new(json.RawMessage))
}

func (m *machine) lendLayer(d *drive, l layer) error {
	for _, access := range d.accessTo(l) {
		f, err := os.OpenFile(d.path(l), access, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(m.lend(f, access, d.fdset(l)), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// dropLayers deletes layers that QEMU no longer uses.
func (m *machine) dropLayers(d *drive, layers ...layer) error {
	for _, l := range layers {
		_ = m.qmp.do("remove-fd", object{"fdset-id": d.fdset(l)}) // refused if the layer was never lent
	}
	return d.drop(layers...)
}

// revokeSealed comes before sealed layers are shared, so that QEMU cannot write to another disk's.
// The guest has to be running, or QEMU puts off closing what it is told to.
func (m *machine) revokeSealed() error {
	var sets []struct {
		ID  int `json:"fdset-id"`
		FDs []struct {
			FD     int
			Opaque string
		}
	}
	err := m.qmp.call("query-fdsets", nil, &sets)
	tops := map[int]bool{}
	for _, d := range m.drives {
		tops[d.fdset(d.top())] = true
	}
	for _, set := range sets {
		for _, fd := range set.FDs {
			if fd.Opaque == strconv.Itoa(os.O_RDWR) && !tops[set.ID] {
				err = errors.Join(err, m.qmp.do("remove-fd", object{"fdset-id": set.ID, "fd": fd.FD}))
			}
		}
	}
	for _, d := range m.drives {
		for _, l := range d.sealed().layers {
			// One that has checksums has been shared before.
			if err == nil && !microvm.HasSums(d.path(l)) {
				err = durable.Revoke(d.path(l))
			}
		}
	}
	return err
}

// lendDevicesFile gives QEMU a file in memory to save the devices into. Both have one open file, and so one offset.
func (m *machine) lendDevicesFile() (err error) {
	fd, err := unix.MemfdCreate(devicesFile, unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(fd)
	if m.devices, err = os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_WRONLY, 0); err != nil {
		return err
	}
	return m.lend(m.devices, os.O_WRONLY, devicesSet)
}

// saveDevices writes the new file path. With flush, QEMU also closes its images
// until the next "cont", which unlike "stop" reports a failed flush.
func (m *machine) saveDevices(path string, flush bool) error {
	if _, err := m.devices.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := m.devices.Truncate(0); err != nil {
		return err
	}
	// This command saves the devices without the RAM. It does not need Xen.
	if err := m.qmp.do("xen-save-devices-state", object{"filename": fdsetPath(devicesSet), "live": flush}); err != nil {
		return err
	}
	saved, err := os.Open(fmt.Sprint("/proc/self/fd/", m.devices.Fd()))
	if err != nil {
		return err
	}
	defer saved.Close()
	state, err := io.ReadAll(io.LimitReader(saved, maxDevicesBytes))
	if err != nil {
		return err
	}
	return os.WriteFile(path, state, 0o600)
}
