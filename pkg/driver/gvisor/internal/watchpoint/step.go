package watchpoint

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

const (
	// The codes of SIGTRAP.
	trapStep, trapWatchpoint = 2, 4
	// steppedBit is the status register's bit for a single step. Each slot has the bit of its number.
	steppedBit = 1 << 14
)

// Platform makes the tasks of inner obey their registers.
func (table *Table) Platform(inner platform.Platform) platform.Platform {
	return stepper{inner, table}
}

type stepper struct {
	platform.Platform
	table *Table
}

func (p stepper) NewContext(ctx context.Context) platform.Context {
	return &thread{Context: p.Platform.NewContext(ctx), table: p.table}
}

type thread struct {
	platform.Context
	table *Table
	// traced is the task, once it has run under a tracer.
	traced *kernel.Task
}

func (c *thread) PrepareExecve() {
	c.dropRegisters()
	c.Context.PrepareExecve()
}

func (c *thread) Release() {
	c.dropRegisters()
	c.Context.Release()
}

func (c *thread) dropRegisters() {
	if c.traced != nil {
		c.table.forget(c.traced)
	}
}

func (c *thread) Switch(ctx context.Context, mm platform.MemoryManager, cpu *arch.Context64, core int32) (*linux.SignalInfo, hostarch.AccessType, error) {
	run := func() (*linux.SignalInfo, hostarch.AccessType, error) { return c.Context.Switch(ctx, mm, cpu, core) }
	if t := ctx.(*kernel.Task); t.Tracer() != nil {
		c.traced = t
		c.table.mu.Lock()
		if r := c.table.tasks[t]; r != nil && r.armed() {
			defer c.table.mu.Unlock()
			return r.step(t, run)
		}
		c.table.mu.Unlock()
	}
	return run()
}

// step runs one instruction.
func (r *registers) step(t *kernel.Task, run func() (*linux.SignalInfo, hostarch.AccessType, error)) (*linux.SignalInfo, hostarch.AccessType, error) {
	cpu := t.Arch()
	if hits := r.breakpointsAt(uint64(cpu.IP())); hits != 0 {
		return r.trap(cpu, hits)
	}
	before, debuggerSteps := r.watched(t), cpu.SingleStep()
	cpu.SetSingleStep()
	info, access, err := run()
	if !debuggerSteps {
		cpu.ClearSingleStep()
	}
	if uint64(cpu.IP()) != r.passed {
		r.passed = 0
	}
	if err != platform.ErrContextSignal || linux.Signal(info.Signo) != linux.SIGTRAP || info.Code != trapStep { //nolint:errorlint // as the kernel compares it
		return info, access, err
	}
	var hits uint64
	for i, value := range r.watched(t) {
		if value != before[i] {
			hits |= 1 << i
		}
	}
	if debuggerSteps {
		hits |= steppedBit
	}
	if hits == 0 {
		return nil, hostarch.NoAccess, platform.ErrContextInterrupt // The kernel looks for signals, and comes back.
	}
	return r.trap(cpu, hits)
}

func (r *registers) breakpointsAt(ip uint64) (hits uint64) {
	for i := range slots {
		if address, length, on := r.slot(i); length > 0 && on == onExecute && address == ip && r.passed != ip {
			hits |= 1 << i
		}
	}
	if hits != 0 {
		r.passed = ip
	}
	return hits
}

func (r *registers) watched(t *kernel.Task) (values [slots][8]byte) {
	for i := range slots {
		if address, length, on := r.slot(i); length > 0 && on == onWrite {
			_, _ = t.CopyInBytes(hostarch.Addr(address), values[i][:length]) // What is not mapped cannot change.
		}
	}
	return values
}

func (r *registers) trap(cpu *arch.Context64, hits uint64) (*linux.SignalInfo, hostarch.AccessType, error) {
	r.values[status] = hits
	info := &linux.SignalInfo{Signo: int32(linux.SIGTRAP), Code: trapWatchpoint}
	if hits&steppedBit != 0 {
		info.Code = trapStep
	}
	info.SetAddr(uint64(cpu.IP()))
	return info, hostarch.NoAccess, platform.ErrContextSignal
}
