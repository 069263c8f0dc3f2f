package qemu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
	"sbx/pkg/driver/internal/sweeper"
)

func (*qemu) Start(ctx context.Context, spec driver.Spec) (driver.Machine, error) {
	m := &machine{console: spec.Console, frozen: true}
	var err error
	if m.drives, err = openDrives(spec); err != nil {
		return nil, err
	}
	m.sweeper = sweeper.New(func(ctx context.Context) (err error) {
		for _, d := range m.drives {
			err = errors.Join(err, d.reclaimer.reclaim(ctx, d.sealed()))
		}
		return err
	})
	if m.ram, err = newRAM(spec); err != nil {
		return nil, err
	}
	s := &starter{machine: m, spec: spec}
	defer s.closeTemporary()
	if err := s.spawn(ctx); err != nil {
		s.closeKept()
		return nil, err
	}
	go func() {
		<-m.Done()
		s.closeKept()
	}()
	defer context.AfterFunc(ctx, m.Kill)()
	if err := s.prepare(); err != nil {
		m.Kill()
		m.devices.Close()
		// A canceled start says nothing about the memory.
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	go func() {
		m.retryWrites()
		m.devices.Close()
	}()
	return m, nil
}

func openDrives(spec driver.Spec) ([]*drive, error) {
	c, err := openChain(spec.Disk)
	drives := []*drive{{chain: c}}
	for i := 0; err == nil && i < len(spec.Volumes); i++ {
		c, err = openVolume(driver.VolumeDir(spec.Disk, i))
		drives = append(drives, &drive{chain: c, subdir: driver.VolumeDir("", i), index: i + 1})
	}
	return drives, err
}

// A starter holds the descriptors of one start.
type starter struct {
	*machine
	spec driver.Spec

	temporary []*os.File // QEMU's to keep
	kept      []*net.UnixConn
	state     *net.UnixConn // where QEMU reads the devices' state
	stateFD   int
}

func (s *starter) closeTemporary() {
	for _, f := range s.temporary {
		f.Close()
	}
	s.temporary = nil
}

func (s *starter) closeKept() {
	for _, conn := range s.kept {
		conn.Close()
	}
}

func (s *starter) socket() (*net.UnixConn, *os.File, error) {
	ours, theirs, err := unixsock.Pair()
	if err == nil {
		s.kept, s.temporary = append(s.kept, ours), append(s.temporary, theirs)
	}
	return ours, theirs, err
}

func (s *starter) spawn(ctx context.Context) error {
	cmd, err := newCommand(s.spec)
	if err != nil {
		return err
	}
	memory, err := os.Open(s.ram.mapped)
	if err != nil {
		return err
	}
	s.temporary = append(s.temporary, memory)
	cmd.memory(memory, s.ram.size)
	if err := cmd.disks(s.drives, func(f *os.File) { s.temporary = append(s.temporary, f) }); err != nil {
		return err
	}

	ours, theirs, err := s.socket()
	if err != nil {
		return err
	}
	cmd.console(theirs)
	go func(console net.Conn) {
		defer console.Close()
		_, _ = io.Copy(cmp.Or(s.spec.Console, io.Discard), console)
	}(ours)
	s.kept = s.kept[:0] // It is read to its end, which may say why the guest died.
	if ours, theirs, err = s.socket(); err != nil {
		return err
	}
	cmd.monitor(theirs)
	s.qmp = newMonitor(ours)
	if ours, theirs, err = s.socket(); err != nil {
		return err
	}
	cmd.network(theirs)
	s.link = link.NewStream(ours)

	if s.spec.Memory == "" {
		initramfs, err := microvm.Initramfs(s.spec.Disk)
		if err != nil {
			return err
		}
		s.temporary = append(s.temporary, initramfs)
		if err := cmd.boot(initramfs, s.spec.AgentKey); err != nil {
			return err
		}
	} else {
		// A socket, because newer QEMUs refuse a plain file behind "fd:".
		if s.state, theirs, err = s.socket(); err != nil {
			return err
		}
		s.stateFD = cmd.inherit(theirs)
		cmd.add("-incoming", "defer")
	}
	s.Process, err = startJailed(ctx, cmd.Spec)
	// With our copies closed, QEMU's exit shows as the end of its sockets.
	s.closeTemporary()
	return err
}

func (s *starter) prepare() error {
	if err := s.qmp.do("qmp_capabilities", nil); errors.Is(err, errGone) {
		return problem.New(problem.Unavailable, "QEMU did not start (%v)", s.Err())
	} else if err != nil {
		return err
	}
	if err := errors.Join(s.ram.attach(s.PID()), s.lendDevicesFile()); err != nil {
		return err
	}
	if s.spec.Memory == "" {
		return nil
	}
	if err := s.ram.load(s.spec.Memory); err != nil {
		return err
	}
	if err := s.loadDevices(); err != nil {
		return err
	}
	microvm.Reseed(s.spec, s.PID(), filepath.Base(s.ram.mapped))
	return nil
}

func (s *starter) loadDevices() error {
	state, err := os.ReadFile(filepath.Join(s.spec.Memory, devicesFile))
	if err != nil {
		return unusable(err)
	}
	go func() {
		_, _ = s.state.Write(state) // QEMU reports a short stream itself
		s.state.Close()
	}()
	err = s.qmp.do("migrate-incoming", object{"uri": "fd:" + strconv.Itoa(s.stateFD)})
	for status := "inmigrate"; err == nil && status == "inmigrate"; {
		time.Sleep(200 * time.Microsecond)
		status, err = s.qmp.status()
	}
	// QEMU exits with status 1 on state that it cannot load. A signal is someone else's doing.
	var exit interface{ ExitCode() int }
	if errors.Is(err, errGone) && errors.As(s.Err(), &exit) && exit.ExitCode() == 1 {
		return unusable(errors.New("QEMU rejected the saved devices"))
	}
	return err
}

func unusable(cause error) error {
	return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, cause)
}
