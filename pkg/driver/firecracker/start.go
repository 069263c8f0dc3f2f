package firecracker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"sbx/internal/base/link"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/api"
	"sbx/pkg/driver/firecracker/internal/drive"
	"sbx/pkg/driver/firecracker/internal/fusedir"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
	"sbx/pkg/driver/internal/sweeper"
)

// The names in a jail's root, beside those of the disk and memory directories'
// files. A snapshot holds its drives' paths and cannot be told others, so every
// guest has the same paths, and its jail decides which files they are.
const (
	programName = "firecracker"
	initrdName  = "initrd"
	captureName = "capture"
	servedName  = "served"
	kvmDevice   = "dev/kvm"
)

// kernelArgs make a reboot end the process, and skip the probes for serial
// ports that are absent and for a keyboard controller that is only a reset line.
const kernelArgs = "reboot=k 8250.nr_uarts=1 i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"

func (f *firecracker) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	if err := checkShape(spec.Shape); err != nil {
		return nil, err
	}
	m := &machine{
		images: images(spec.Disk, len(spec.Volumes)), outbox: filepath.Join(spec.Run, captureName), console: cmp.Or(spec.Console, io.Discard),
		ram: ram{size: spec.Shape.MemoryBytes, run: spec.Run}, done: make(chan struct{}),
	}
	if err := errors.Join(os.Mkdir(m.outbox, 0o700), m.ram.forgetLayers()); err != nil {
		return nil, err
	}
	if run := f.prepared.Swap(nil); run == nil || *run != spec.Run {
		defer f.prepared.Store(nil)
		if err := f.Prepare(ctx, spec); err != nil {
			return nil, err
		}
	}
	m.reflinks = durable.HasReflinks(m.outbox)
	start := f.boot
	if spec.Memory != "" {
		start = f.restore
	}
	if err := start(ctx, m, spec); err != nil {
		if m.vmm != nil {
			m.vmm.Kill()
		}
		m.release()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	m.sweeper = sweeper.New(func(ctx context.Context) error {
		return m.eachDrive(func(d drive.Drive) error { return d.Reclaim(ctx) })
	})
	go func() {
		<-m.vmm.Done()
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
		fileOf(spec.Run, captureName, jail.Write),
		fileOf("/", "dev/net/tun", jail.Device),
		fileOf("/", "dev/urandom", jail.Device),
	)
	served, raw := []jail.File{{Path: servedName, Access: jail.Served}}, []jail.File{}
	for i, image := range m.images {
		served = append(served, jail.File{Source: path.Join(servedName, driveName(i)), Path: driveName(i), Access: jail.Link})
		raw = append(raw, jail.File{Source: image.RawPath(), Path: driveName(i), Access: jail.Write})
	}
	start := func(drives []jail.File) (err error) {
		m.vmm, err = f.startVMM(ctx, jail.Spec{
			Files: slices.Concat(files, drives),
			// Seccomp is on unless an argument turns it off.
			Args:   []string{"/" + programName, "--api-sock", apiSocket, "--level", "Error"},
			Output: spec.Console,
			Lock:   spec.Lock,
			Tap:    true,
		})
		m.version, m.api, m.served = p.Version, api.Client{Transport: m.vmm}, nil
		return err
	}
	if err = start(served); errors.Is(err, jail.ErrNoFUSE) {
		if err := makeRaw(ctx, m.images); err != nil {
			return err
		}
		if err := m.openDrives(); err != nil {
			return err
		}
		return start(raw)
	}
	if err != nil {
		return err
	}
	m.served = fusedir.Serve(m.vmm.FUSE(), m.console)
	return m.serveDrives()
}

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
	if err := f.spawn(ctx, m, spec, p, fileOf(spec.Disk, microvm.KernelFile, jail.Read), fileOf("/", kvmDevice, jail.Device)); err != nil {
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
		drives = append(drives, api.Drive{ID: driveName(i + 1), Path: driveName(i + 1), Writable: true})
	}
	return m.api.Configure(ctx, api.Guest{
		CPUs: int64(spec.Shape.CPUs), MemoryMiB: spec.Shape.MemoryBytes / mib,
		Kernel: microvm.KernelFile, Initrd: initrdName, Args: args, Drives: drives,
		Tap: jail.Tap, MAC: link.GuestMAC.String(),
	})
}
