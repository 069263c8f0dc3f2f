// Package restart hides captures from the guest's system calls.
//
// gVisor cannot save a task that is inside a call, so a capture interrupts
// every task as a signal would. Many calls then fail with EINTR, start their
// timeout again, or return what they have done so far. This package notes what
// is left of such a call, and finishes it through restart_syscall(2), in
// whichever copy of the guest runs next. The program sees one call.
package restart

import (
	gocontext "context"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/abi/linux/errno"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/state"

	"sbx/pkg/driver/gvisor/internal/saved"
)

// unwrapped has the calls as they were before [Install]. A process has one kernel.
var unwrapped = map[uintptr]kernel.SyscallFn{}

// Install wraps every call of the table, so it comes after any other change to it.
func Install(table *kernel.SyscallTable) {
	state.Register(&call{})
	state.Register(&step{})
	for number, entry := range table.Table {
		// A close has given up its descriptor, and a restart has a state of its own.
		if number != unix.SYS_CLOSE && number != unix.SYS_RESTART_SYSCALL {
			unwrapped[number] = entry.Fn
			entry.Fn = wrap(entry.Fn, ruleOf(number))
			table.Table[number] = entry
		}
	}
}

func wrap(fn kernel.SyscallFn, r rule) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		var start ktime.Time
		if r.timeout != nil {
			start = t.Kernel().MonotonicClock().Now()
		}
		if r.ignoresTimeout {
			if c := newCall(t, number, args, start); c.timed {
				result, err := c.Restart(t)
				return result, nil, err
			}
		}
		result, control, err := fn(t, number, args)
		if control != nil || !captured(t) {
			return result, control, err
		}
		c := newCall(t, number, args, start)
		switch {
		case !c.record(t, result, err):
		case c.done > 0 || c.timed:
			return 0, nil, c.postpone(t)
		case errnoOf(err) == errno.EINTR:
			err = linuxerr.ERESTARTNOHAND
		}
		return result, nil, err
	}
}

// captured says that a capture has interrupted the task. A tracer can hold a
// task at the entry of a call until the capture is over, and only the interrupt is left.
func captured(t *kernel.Task) bool {
	return t.StopRequested() || t.Tracer() != nil && t.Interrupted() && t.PendingSignals()&^t.SignalMask() == 0
}

func errnoOf(err error) int { return kernel.ExtractErrno(err, -1) }

func interrupted(err error) bool {
	number := errnoOf(err)
	return number == errno.EINTR || number == errno.ERESTARTSYS
}

// A step is a system call that does a part of what is left.
type step struct {
	number uintptr
	args   [6]uintptr
	// countAt, if set, is the guest's counter that the result is added to, in place of the call's.
	countAt hostarch.Addr
}

func (s step) run(t *kernel.Task) (uintptr, error) {
	var args arch.SyscallArguments
	for i, value := range s.args {
		args[i].Value = value
	}
	result, _, err := unwrapped[s.number](t, s.number, args)
	return result, err
}

// A call is what is left of a system call.
type call struct {
	steps []step
	// done is the sum of the results so far.
	done     uintptr
	timed    bool
	deadline ktime.Time
	// blocked is the signals that were added to the task's mask until the restart.
	blocked linux.SignalSet
}

func newCall(t *kernel.Task, number uintptr, args arch.SyscallArguments, start ktime.Time) *call {
	first := step{number: number}
	for i, arg := range args {
		first.args[i] = arg.Value
	}
	c := &call{steps: []step{first}}
	if timeout := ruleOf(number).timeout; timeout != nil {
		if limit := timeout(t, first); limit > 0 {
			c.timed, c.deadline = true, start.Add(limit)
		}
	}
	return c
}

// record takes the outcome of the first step, and says whether an interrupt may have cut it short.
func (c *call) record(t *kernel.Task, result uintptr, err error) (cut bool) {
	if err != nil {
		return interrupted(err)
	}
	s := c.steps[0]
	if s.countAt == 0 {
		c.done += result
	} else if count := new(primitive.Uint32); second(count.CopyIn(t, s.countAt)) == nil {
		*count += primitive.Uint32(result)
		_, _ = count.CopyOut(t, s.countAt) // The call has written there before.
	}
	c.steps = c.steps[1:]
	rest := ruleOf(s.number).rest
	if rest == nil {
		return false
	}
	left := rest(t, s, result)
	if result == 0 && len(left) > 0 { // the end of the stream
		c.steps = nil
		return false
	}
	c.steps = append(left, c.steps...)
	return len(left) > 0
}

func second[T any](_ T, err error) error { return err }

// postpone leaves the rest to restart_syscall(2). A signal handler that ran
// first would turn that into EINTR, and the program would repeat what is done.
// So handlers wait for the restart, where a signal ends the call with its count.
func (c *call) postpone(t *kernel.Task) error {
	if c.done > 0 {
		_, caught := t.ThreadGroup().IgnoredAndCaughtSignals()
		c.blocked = caught &^ t.SignalMask()
		t.SetSignalMask(t.SignalMask() | c.blocked)
	}
	t.SetSyscallRestartBlock(c)
	return linuxerr.ERESTART_RESTARTBLOCK
}

// Restart runs the steps that are left.
func (c *call) Restart(t *kernel.Task) (uintptr, error) {
	t.SetSignalMask(t.SignalMask() &^ c.blocked)
	c.blocked = 0
	clock := t.Kernel().MonotonicClock()
	if c.timed {
		// A step starts its own timeout anew, and may read it from memory that is not ours to change.
		timer := clock.NewTimer(interrupter{t})
		defer timer.Destroy()
		timer.Set(ktime.Setting{Enabled: true, Next: c.deadline}, nil)
	}
	for len(c.steps) > 0 {
		s := c.steps[0]
		result, err := s.run(t)
		cut := c.record(t, result, err)
		expired := c.timed && !clock.Now().Before(c.deadline)
		switch {
		case cut && !expired && captured(t):
			return 0, c.postpone(t)
		case !cut && err == nil:
		case c.done > 0:
			return c.done, nil
		case cut && expired:
			return 0, ruleOf(s.number).expired
		case cut:
			return 0, linuxerr.EINTR // A call with a timeout is never restarted after a handler.
		default:
			return 0, err
		}
	}
	return c.done, nil
}

type interrupter struct{ task *kernel.Task }

func (i interrupter) NotifyTimer(uint64) { i.task.Interrupt() }

func (c *call) fields() saved.Fields {
	return saved.Fields{&c.steps, &c.done, &c.timed, &c.deadline, &c.blocked}
}

func (*call) StateTypeName() string                              { return "restart.call" }
func (*call) StateFields() []string                              { return new(call).fields().Names() }
func (c *call) StateSave(to state.Sink)                          { c.fields().Save(to) }
func (c *call) StateLoad(_ gocontext.Context, from state.Source) { c.fields().Load(from) }

func (s *step) fields() saved.Fields { return saved.Fields{&s.number, &s.args, &s.countAt} }

func (*step) StateTypeName() string                              { return "restart.step" }
func (*step) StateFields() []string                              { return new(step).fields().Names() }
func (s *step) StateSave(to state.Sink)                          { s.fields().Save(to) }
func (s *step) StateLoad(_ gocontext.Context, from state.Source) { s.fields().Load(from) }
