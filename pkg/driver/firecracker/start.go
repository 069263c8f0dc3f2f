package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"sbx/internal/base/link"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
)

// The names in a jail's root, beside those of the disk and memory directories'
// files. A snapshot holds its drives' paths and cannot be told others, so every
// guest has the same paths, and its jail decides which files they are.
const (
	programName = "firecracker"
	initrdName  = "initrd"
	captureName = "capture"
)

// kernelArgs make a reboot end the process, and skip the probes for serial
// ports that are absent and for a keyboard controller that is only a reset line.
const kernelArgs = "reboot=k 8250.nr_uarts=1 i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"

func (f *firecracker) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	if err := checkShape(spec.Shape); err != nil {
		return nil, err
	}
	m := &machine{disk: spec.Disk, volumes: len(spec.Volumes), outbox: filepath.Join(spec.Run, captureName)}
	if err := os.Mkdir(m.outbox, 0o700); err != nil {
		return nil, err
	}
	start := f.boot
	if spec.Memory != "" {
		start = f.restore
	}
	if err := start(ctx, m, spec); err != nil {
		if m.vmm != nil {
			m.vmm.Kill()
		}
		m.release()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	go func() {
		<-m.Done()
		m.release()
	}()
	return m, nil
}

// spawn starts p with the guest's disks and the given files, and nothing else of the host.
func (f *firecracker) spawn(ctx context.Context, m *machine, spec driver.Spec, p program.Program, files ...jail.File) (err error) {
	files = append(files,
		jail.File{Source: p.Path, Path: programName, Access: jail.Run},
		fileOf(spec.Disk, microvm.RootFile, jail.Read),
		fileOf(spec.Disk, microvm.ModulesFile, jail.Read),
		fileOf(spec.Disk, diskFile, jail.Write),
		fileOf(spec.Run, captureName, jail.Write),
		fileOf("/", "dev/kvm", jail.Device),
		fileOf("/", "dev/net/tun", jail.Device),
		fileOf("/", "dev/urandom", jail.Device),
	)
	for i := range spec.Volumes {
		files = append(files, jail.File{Source: filepath.Join(spec.Disk, microvm.VolumePath(i)), Path: volumeName(i), Access: jail.Write})
	}
	m.version = p.Version
	m.vmm, err = f.startVMM(ctx, jail.Spec{
		Files: files,
		// Seccomp is on unless an argument turns it off.
		Args:   []string{"/" + programName, "--api-sock", apiSocket, "--level", "Error"},
		Output: spec.Console,
		Lock:   spec.Lock,
	})
	m.api = api.Client{Transport: m.vmm}
	return err
}

func volumeName(index int) string { return fmt.Sprint("volume", index) }

func fileOf(dir, name string, access jail.Access) jail.File {
	return jail.File{Source: filepath.Join(dir, name), Path: name, Access: access}
}

func (f *firecracker) boot(ctx context.Context, m *machine, spec driver.Spec) error {
	p, err := f.programs.Get(ctx)
	if err != nil {
		return err
	}
	args, err := microvm.KernelArgs(kernelArgs, spec.AgentKey)
	if err != nil {
		return err
	}
	initramfs, err := microvm.Initramfs(spec.Disk)
	if err != nil {
		return err
	}
	defer initramfs.Close()
	if _, err := initramfs.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := f.spawn(ctx, m, spec, p, fileOf(spec.Disk, microvm.KernelFile, jail.Read)); err != nil {
		return err
	}
	if m.initrd, err = m.vmm.Create(initrdName); err != nil {
		return err
	}
	if _, err := io.Copy(m.initrd, initramfs); err != nil {
		return err
	}
	drives := []api.Drive{
		{ID: "root", Path: microvm.RootFile},
		{ID: "modules", Path: microvm.ModulesFile},
		{ID: "disk", Path: diskFile, Writable: true},
	}
	for i := range spec.Volumes {
		drives = append(drives, api.Drive{ID: volumeName(i), Path: volumeName(i), Writable: true})
	}
	return m.api.Configure(ctx, api.Guest{
		CPUs: int64(spec.Shape.CPUs), MemoryMiB: spec.Shape.MemoryBytes / mib,
		Kernel: microvm.KernelFile, Initrd: initrdName, Args: args, Drives: drives,
		Tap: jail.Tap, MAC: link.GuestMAC.String(),
	})
}

func (f *firecracker) restore(ctx context.Context, m *machine, spec driver.Spec) error {
	var saved record
	err := durable.ReadRecord(filepath.Join(spec.Memory, recordFile), recordFormat, &saved)
	if errors.Is(err, durable.ErrNewer) {
		return err
	}
	if err == nil {
		_, err = os.Stat(filepath.Join(spec.Memory, stateFile))
	}
	if err == nil {
		m.saved, err = os.Open(filepath.Join(spec.Memory, ramFile))
		m.checksum = microvm.ImageSum(spec.Memory, ramFile)
	}
	if err != nil {
		return unusableUnlessPassing(err)
	}
	p, err := f.programs.GetFor(ctx, saved.Version)
	if errors.Is(err, program.ErrNoneRestores) {
		return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
	}
	if err != nil {
		return err
	}
	if err := f.spawn(ctx, m, spec, p, fileOf(spec.Memory, stateFile, jail.Read), fileOf(spec.Memory, ramFile, jail.Read)); err != nil {
		return err
	}
	if err = m.api.Load(ctx, stateFile, ramFile); err == nil {
		// Firecracker does not see these writes as changes, but the hello's reseeding writes the same pages.
		microvm.Reseed(spec, m.PID(), ramFile)
	}
	if _, refused := errors.AsType[*api.Fault](err); !refused {
		return err
	}
	if now := hostKernel(); now != saved.HostKernel {
		err = fmt.Errorf("%w (it was saved under Linux %q, and this is %q)", err, saved.HostKernel, now)
	}
	return unusableUnlessPassing(err)
}

// unusableUnlessPassing gives up on saved memory, except for a cause that may
// be gone at the next try: the guest's processes are someone's work.
func unusableUnlessPassing(err error) error {
	for _, passing := range []error{
		syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.ENOSPC, syscall.EAGAIN, syscall.EBUSY, syscall.EINTR, fs.ErrPermission,
	} {
		if errors.Is(err, passing) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
}
