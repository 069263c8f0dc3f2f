// Package watchpoint supplies the debug registers of x86, which gVisor lets a
// debugger write and then ignores. Refusing them would not do: gdb finds that
// out too late to fall back to watchpoints of its own.
//
// A task whose registers are armed runs one instruction at a time, and gets
// SIGTRAP when a watched value has changed. Reads cannot be seen that way, so a
// watchpoint on them is refused. On arm64 gVisor refuses them all, in time.
package watchpoint

import (
	gocontext "context"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
)

const (
	// firstOffset is that of u_debugreg in Linux's struct user.
	firstOffset = 848

	// The first four registers are addresses.
	slots           = 4
	status, control = 6, 7

	// What a slot waits for, as the control register has it.
	onExecute, onWrite = 0, 1
)

// registers are one task's.
type registers struct {
	values [8]uint64
	// passed is the breakpoint that the task has stopped at, and so goes past next.
	passed uint64
}

// slot decodes a slot's part of the control register. Its length is 0 if it is off.
func (r *registers) slot(i int) (address, length, on uint64) {
	bits := r.values[control] >> (16 + 4*i)
	if r.values[control]>>(2*i)&3 != 0 {
		length = [...]uint64{1, 2, 8, 4}[bits>>2&3]
	}
	return r.values[i], length, bits & 3
}

func (r *registers) armed() bool { return r.values[control]&0xff != 0 }

func (r *registers) set(index uintptr, value uint64) error {
	if index >= slots && index < status {
		return linuxerr.EIO
	}
	changed := *r
	changed.values[index] = value
	for i := range slots {
		address, length, on := changed.slot(i)
		if length > 0 && (on > onWrite || address%length != 0 || on == onExecute && length > 1) {
			return linuxerr.EINVAL
		}
	}
	*r = changed
	return nil
}

// A Table has the registers of every task that a debugger has given any.
type Table struct {
	// mu is also held for a task's step, so that a change is laid to the thread that made it.
	mu    sync.Mutex
	tasks map[*kernel.Task]*registers
}

// NewTable is for a process that has only one.
func NewTable() *Table {
	state.Register(&Table{})
	state.Register(&registers{})
	return &Table{tasks: map[*kernel.Task]*registers{}}
}

// Join takes over the registers in a kernel that was restored, and has it save them with itself.
func (table *Table) Join(k *kernel.Kernel) {
	const key = "watchpoints"
	if restored, ok := k.PopCheckpointState(key).(*Table); ok {
		table.tasks = restored.tasks
	}
	k.AddStateToCheckpoint(key, table)
}

// Ptrace adds the registers to the system call.
func (table *Table) Ptrace(ptrace kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		// This checks that the caller may do it now.
		result, next, err := ptrace(t, number, args)
		request, index := args[0].Int64(), (args[2].Value-firstOffset)/8
		if err != nil || arch.Host != arch.AMD64 || request != linux.PTRACE_PEEKUSR && request != linux.PTRACE_POKEUSR || index > control {
			return result, next, err
		}
		target := t.PIDNamespace().TaskWithID(kernel.ThreadID(args[1].Int()))
		if target == nil {
			return 0, nil, linuxerr.ESRCH
		}
		table.mu.Lock()
		defer table.mu.Unlock()
		r := table.tasks[target]
		if r == nil {
			r = new(registers)
		}
		if request == linux.PTRACE_PEEKUSR {
			_, err := primitive.CopyUint64Out(t, args[3].Pointer(), r.values[index])
			return 0, nil, err
		}
		table.tasks[target] = r
		return 0, nil, r.set(index, args[3].Uint64())
	}
}

func (table *Table) forget(t *kernel.Task) {
	table.mu.Lock()
	defer table.mu.Unlock()
	delete(table.tasks, t)
}

func (table *Table) fields() saved.Fields { return saved.Fields{&table.tasks} }

func (*Table) StateTypeName() string                                  { return "watchpoint.Table" }
func (*Table) StateFields() []string                                  { return new(Table).fields().Names() }
func (table *Table) StateSave(to state.Sink)                          { table.fields().Save(to) }
func (table *Table) StateLoad(_ gocontext.Context, from state.Source) { table.fields().Load(from) }

func (r *registers) fields() saved.Fields { return saved.Fields{&r.values, &r.passed} }

func (*registers) StateTypeName() string                              { return "watchpoint.registers" }
func (*registers) StateFields() []string                              { return new(registers).fields().Names() }
func (r *registers) StateSave(to state.Sink)                          { r.fields().Save(to) }
func (r *registers) StateLoad(_ gocontext.Context, from state.Source) { r.fields().Load(from) }
