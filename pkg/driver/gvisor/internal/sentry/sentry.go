// Package sentry is the sandbox process: gVisor's kernel, put together from
// gVisor's packages with sbx's disk and link.
//
// It stands where `runsc boot` would. There is no gofer and no OCI bundle: the
// process inherits the few files that it needs, and can open no others.
package sentry

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	sentrytime "gvisor.dev/gvisor/pkg/sentry/time"
	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/gvisor/internal/diskfs"
	"sbx/pkg/driver/gvisor/internal/netns"
	"sbx/pkg/driver/gvisor/internal/pty"
	"sbx/pkg/driver/gvisor/internal/sysstat"
	"sbx/pkg/driver/gvisor/internal/watchpoint"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/store"
)

type sandbox struct {
	config control.Config
	kernel *kernel.Kernel
	clocks sentrytime.Clocks
	link   *endpoint
	pages  *memlayer.Tracker

	network     *netns.Network
	watchpoints *watchpoint.Table

	// disks are the root and then the volumes.
	disks   []*disk
	payload *disk

	started, frozen bool
}

// Main runs a sandbox until its guest or its supervisor ends, and gives the exit code.
func Main() int {
	s := &sandbox{pages: memlayer.NewTracker()}
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "sbx:", control.Role, "is for sbx's own use")
		return 2
	}
	_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0) // Otherwise top shows the number of a descriptor.
	log.SetTarget(console{})
	log.SetLevel(log.Warning)
	for {
		var request control.Request
		fds, err := control.Socket.Receive(&request, true)
		if err != nil {
			return 0
		}
		var reply control.Reply
		if err := s.serve(request, fds, &reply); err != nil {
			reply = control.Reply{Error: err.Error(), BadMemory: errors.As(err, new(badMemory))}
		}
		if control.Socket.Send(reply) != nil {
			return 0
		}
	}
}

// prepare does all that can be done without changing the disk.
func (s *sandbox) prepare() (err error) {
	// Until the clocks have two samples, each reading in the guest is a system
	// call, and the kernel takes its own a second apart.
	s.clocks = sentrytime.NewCalibratedClocks(true)
	s.clocks.Update(false)
	diskfs.RegisterTypes()
	pty.RegisterTypes()
	sysstat.RegisterTypes()
	s.watchpoints = watchpoint.NewTable()
	state.Register(&endpoint{})
	netns.RegisterTypes()
	if s.kernel, err = newKernel(s.config, s.watchpoints); err != nil {
		return err
	}
	// What follows reads things that a guest wrote.
	if err := confine(s.config.Jail, s.kernel.Platform); err != nil || s.config.Probe {
		return err
	}
	if err := s.openDisks(); err != nil {
		return err
	}
	s.link = newEndpoint(s.config.Link)
	if len(s.config.Memory) == 0 {
		return s.initKernel()
	}
	if err := s.restore(); err != nil {
		return badMemory{err}
	}
	return nil
}

func (s *sandbox) serve(request control.Request, fds []int, reply *control.Reply) (err error) {
	sealing := s.started && len(request.Layers) == len(s.disks)
	switch {
	case request.Op == control.Prepare && s.kernel == nil:
		s.config = request.Config
		return s.prepare()
	case request.Op == control.Run && s.link != nil:
		return s.run()
	case request.Op == control.Suspend && len(fds) == control.MemoryFiles && s.started:
		return s.suspend(request, fds)
	case request.Op == control.Snapshot && sealing && len(fds) == control.MemoryFiles+2*len(s.disks):
		reply.Captures, err = s.sealAfter(func() error { return s.save(request, fds[:control.MemoryFiles]) }, request.Layers, fds[control.MemoryFiles:])
		return err
	case request.Op == control.SnapshotDisk && sealing && len(fds) == 2*len(s.disks):
		reply.Captures, err = s.sealAfter(s.unmapDisks, request.Layers, fds)
		return err
	case request.Op == control.CountChanges && s.started:
		for _, d := range s.disks {
			reply.Changes += d.Changes()
		}
		return nil
	case request.Op == control.Halt && s.started:
		return s.halt()
	case request.Op == control.Unpack && len(fds) <= 1 && s.started:
		return s.unpack(string(request.Dir), fds)
	}
	return fmt.Errorf("the sandbox cannot %q now", request.Op)
}

func (s *sandbox) run() error {
	if s.started {
		s.thaw()
		return nil
	}
	if len(s.config.Memory) == 0 {
		if err := s.createInit(); err != nil {
			return err
		}
	}
	s.watchpoints.Join(s.kernel)
	if err := s.kernel.Start(); err != nil {
		return err
	}
	s.started = true
	s.link.start()
	go s.exitWithInit()
	go s.limitMemory()
	go startCollecting()
	go sysstat.SampleLoad(s.kernel)
	return nil
}

func (s *sandbox) exitWithInit() {
	init := s.kernel.GlobalInit()
	init.WaitExited()
	if err := s.eachDisk((*store.Store).Sync); err != nil {
		log.Warningf("flush the disk: %v", err)
	}
	if status := init.ExitStatus(); status != 0 {
		log.Warningf("the guest's init ended: %v", status)
	}
	os.Exit(0)
}

// console puts the kernel's warnings beside the guest's own output.
type console struct{}

func (console) Emit(_ int, _ log.Level, _ time.Time, format string, args ...any) {
	_, _ = io.WriteString(os.Stderr, "gvisor: "+fmt.Sprintf(format, args...)+"\n")
}
