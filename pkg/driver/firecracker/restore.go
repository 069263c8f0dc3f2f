package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/microvm"
)

func (f *firecracker) restore(ctx context.Context, m *machine, spec driver.Spec) error {
	var saved record
	err := durable.ReadRecord(filepath.Join(spec.Memory, recordFile), layeredFormat, &saved)
	if errors.Is(err, durable.ErrNewer) {
		return err
	}
	if err == nil {
		_, err = os.Stat(filepath.Join(spec.Memory, stateFile))
	}
	if err == nil {
		err = m.ram.setImage(filepath.Join(spec.Memory, ramFile), microvm.ImageSum(spec.Memory, ramFile))
	}
	var layers memlayer.Reader
	if err == nil && saved.Layered {
		layers, err = m.ram.openLayers(spec.Memory)
	}
	if err != nil {
		return unusableUnlessPassing(err)
	}
	defer layers.Close()
	p, err := f.programs.GetFor(ctx, saved.Version)
	if errors.Is(err, program.ErrNoneRestores) {
		return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
	}
	if err != nil {
		return err
	}
	if err = f.load(ctx, m, spec, p, layers); errors.Is(err, errLayersNotLoaded) {
		fmt.Fprintln(m.console, "sbx: the saved memory is copied, because", err)
		m.vmm.Kill()
		m.closeDrives()
		if err := m.ram.mergeLayers(layers); err != nil {
			return unusableUnlessPassing(err)
		}
		err = f.load(ctx, m, spec, p, memlayer.Reader{})
	}
	if _, refused := errors.AsType[*api.Fault](err); !refused {
		return err
	}
	if now := hostKernel(); now != saved.HostKernel {
		err = fmt.Errorf("%w (it was saved under Linux %q, and this is %q)", err, saved.HostKernel, now)
	}
	return unusableUnlessPassing(err)
}

var errLayersNotLoaded = errors.New("its layers cannot be written into Firecracker")

// load starts Firecracker on the image, with the layers over it.
//
// Firecracker reads the guest's memory as it restores the devices, so the layers must be in
// place by then. It maps the image and then opens /dev/kvm, without which it can restore
// nothing. That name is therefore a served link, which is resolved once the layers are written.
func (f *firecracker) load(ctx context.Context, m *machine, spec driver.Spec, p program.Program, layers memlayer.Reader) error {
	const kvmName, deviceName = "kvm", "dev/kvm-device"
	files, gated := []jail.File{fileOf(spec.Memory, stateFile, jail.Read), {Source: m.ram.link, Path: ramFile, Access: jail.Read}}, len(layers.Index) > 0
	if gated {
		files = append(files,
			jail.File{Source: path.Join("/", servedName, kvmName), Path: kvmDevice, Access: jail.Link},
			jail.File{Source: "/" + kvmDevice, Path: deviceName, Access: jail.Device})
	} else {
		files = append(files, fileOf("/", kvmDevice, jail.Device))
	}
	if err := f.spawn(ctx, m, spec, p, files...); err != nil {
		return err
	}
	var reached, loaded atomic.Bool
	if gated && m.served == nil {
		return fmt.Errorf("%w without FUSE", errLayersNotLoaded)
	} else if gated {
		defer m.served.AddLink(kvmName, sync.OnceValues(func() (string, error) {
			err := loadLayers(layers, m.PID())
			loaded.Store(err == nil)
			reached.Store(true)
			return "/" + deviceName, err
		}))()
	}
	err := m.api.Load(ctx, stateFile, ramFile)
	// One that refuses the state file never gets that far.
	if gated && !loaded.Load() && ctx.Err() == nil && (err == nil || reached.Load()) {
		return errLayersNotLoaded
	}
	if err == nil {
		// Firecracker does not see these writes as changes, but the hello's reseeding writes the same pages.
		microvm.Reseed(spec, m.PID(), ramFile)
	}
	return err
}

// unusableUnlessPassing gives up on saved memory, except for a cause that may
// be gone at the next try: the guest's processes are someone's work.
func unusableUnlessPassing(err error) error {
	for _, passing := range []error{
		syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.ENOSPC, syscall.EDQUOT, syscall.EAGAIN, syscall.EBUSY, syscall.EINTR, fs.ErrPermission,
	} {
		if errors.Is(err, passing) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
}
