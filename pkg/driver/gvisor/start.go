package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/payload"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/cgroup"
	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/store"
)

// goPanic is the exit code of a Go program that crashed.
const goPanic = 2

func (g *gvisor) Start(ctx context.Context, spec driver.Spec) (_ driver.Machine, err error) {
	bundle := filepath.Join(spec.Run, bundleDir)
	m := &machine{memory: memory{bundle: bundle}, volumes: len(spec.Volumes)}
	defer func() {
		if err != nil {
			m.Kill()
		}
	}()
	l := sandboxSpec{program: filepath.Join(bundle, bundleProgram), scratch: spec.Run, console: spec.Console}
	if l.config, err = configFor(spec); err != nil {
		return nil, err
	}
	if spec.Lock != nil {
		l.pass(spec.Lock)
	}
	// A failed attempt to restore may have left its own.
	if err := os.RemoveAll(bundle); err != nil {
		return nil, err
	}
	files, err := g.passMemory(ctx, &l, spec, &m.memory)
	if err != nil {
		return nil, err
	}
	defer files.close()
	agent, err := store.OpenFilesReadOnly(filepath.Join(bundle, bundleAgent))
	if err != nil {
		if spec.Memory != "" {
			err = unusableIfDamaged(err)
		}
		return nil, err
	}
	defer agent.Close()
	l.config.Payload = l.passDisk(agent, 0)
	sizes := append([]int64{spec.Shape.DiskBytes}, spec.Volumes...)
	for i, dir := range m.diskDirs(spec.Disk) {
		disk, err := store.OpenFiles(dir)
		if err != nil {
			return nil, explainDamage(err)
		}
		defer disk.Close()
		top := &disk.Layers[len(disk.Layers)-1]
		if top.ReadOnly, err = top.OpenReadOnly(); err != nil {
			return nil, err
		}
		if disk.HeadDamaged {
			progress.Notice(ctx, "the head of the disk in %s was damaged, and has been restored from its copy", dir)
		}
		l.config.Disks = append(l.config.Disks, l.passDisk(disk, sizes[i]))
	}
	if m.disk, err = os.Open(spec.Disk); err != nil {
		return nil, err
	}
	m.sweeper = m.newSweeper()
	var theirs *os.File
	if m.link, theirs, err = newLink(); err != nil {
		return nil, err
	}
	defer theirs.Close()
	l.config.Link = l.pass(theirs)
	if err := m.startSandbox(ctx, &l, spec); err != nil {
		return nil, err
	}
	return m, nil
}

func configFor(spec driver.Spec) (c control.Config, err error) {
	c.CPUs, c.MemoryBytes = spec.Shape.CPUs, spec.Shape.MemoryBytes
	c.SandboxBytes = hostMemoryLimit(c.MemoryBytes)
	var st unix.Statfs_t
	if err := unix.Statfs(spec.Disk, &st); err != nil {
		return c, &os.PathError{Op: "statfs", Path: spec.Disk, Err: err}
	}
	if st.Flags&unix.ST_NOEXEC != 0 {
		return c, problem.New(problem.Unavailable, "the state directory is mounted noexec, so gVisor cannot run programs from it").
			Next("set SBX_HOME to a directory on another file system")
	}
	c.HostReserve = min(maxHostReserve, int64(st.Blocks)*st.Bsize/20)
	c.HostBoot, err = store.BootID()
	return c, err
}

// passMemory makes the bundle and tells l whether to boot or to restore.
func (g *gvisor) passMemory(ctx context.Context, l *sandboxSpec, spec driver.Spec, m *memory) (files memoryFiles, err error) {
	m.limit = l.config.MemoryLimit()
	if m.stack, err = memlayer.NewStack(filepath.Join(spec.Run, "layers")); err != nil {
		return nil, err
	}
	if spec.Memory == "" {
		if l.config.Argv, err = payload.ContainerArgv(spec.AgentKey); err != nil {
			return nil, err
		}
		return nil, g.builds.linkBundle(ctx, m.bundle)
	}
	if err := linkDir(filepath.Join(spec.Memory, bundleDir), m.bundle); err != nil {
		return nil, unusableIfDamaged(err)
	}
	info, err := os.Stat(l.program)
	foreign := err == nil && info.Mode()&0o100 == 0
	if foreign {
		err = g.builds.replaceForeignBundle(ctx, m.bundle)
	}
	if err == nil {
		files, err = m.pass(l, spec.Memory)
	}
	if err != nil {
		return nil, unusableIfDamaged(err)
	}
	if foreign {
		m.bundleSums = nil
	}
	return files, nil
}

func (m *machine) startSandbox(ctx context.Context, l *sandboxSpec, spec driver.Spec) (err error) {
	cpus := spec.Shape.CPUs
	if l.cpus = someCPUs(cpus); l.cpus == nil {
		cpus = 0 // It may have all that there are.
	}
	if m.group = cgroup.New(cpus, l.config.SandboxBytes); m.group.LimitsCPU() {
		l.cpus = nil
	}
	restoring := spec.Memory != ""
	if m.sandbox, err = l.start(); err != nil {
		if restoring && errors.Is(err, unix.ENOEXEC) {
			return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
		}
		return err
	}
	if err := m.group.Add(m.cmd.Process.Pid); err != nil {
		return err
	}
	reply, err := m.call(ctx, control.Request{Op: control.Prepare, Config: l.config})
	crashed := errors.Is(err, errGone) && m.cmd.ProcessState.ExitCode() == goPanic
	if restoring && (reply.BadMemory || crashed) {
		return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
	}
	return explainDamage(err)
}

// newLink makes a socket pair that carries one frame in each message.
func newLink() (ours link.Link, theirs *os.File, err error) {
	fd, theirs, err := packetPair()
	if err != nil {
		return nil, nil, err
	}
	for _, end := range []int{fd, int(theirs.Fd())} {
		_ = unix.SetsockoptInt(end, unix.SOL_SOCKET, unix.SO_SNDBUF, 4<<20) // The host gives what it allows.
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, nil, errors.Join(err, unix.Close(fd), theirs.Close())
	}
	return os.NewFile(uintptr(fd), "link"), theirs, nil
}
