package pty

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// The kernel knows each process's controlling terminal and each session's
// foreground, for /proc and for stopping jobs. It forgets the foreground too
// early for a hang-up, so a terminal keeps its own note of both.

// control makes this the controlling terminal of the task's session.
func (t *terminal) control(task *kernel.Task, steal, readable bool) error {
	process := task.ThreadGroup()
	leads := process.PIDNamespace().IDOfSession(process.Session()) == kernel.SessionID(process.ID())
	present := process.TTY()
	if leads && present == t.tty {
		return nil
	}
	if !leads || present != nil && !isClosed(present) {
		return linuxerr.EPERM
	}
	if err := process.SetControllingTTY(task, t.tty, steal, readable); err != nil {
		return err
	}
	group := process.ProcessGroup()
	t.change(func() { t.leader, t.foreground = process, group })
	return nil
}

func isClosed(tty *kernel.TTY) bool {
	t, ours := tty.TTYOperations.(*terminal)
	return ours && t.masterClosed.Load()
}

// disown is TIOCNOTTY. For a leader, the kernel hangs the foreground up itself.
func (t *terminal) disown(task *kernel.Task) error {
	process := task.ThreadGroup()
	t.change(func() {
		if t.leader == process {
			t.leader, t.foreground = nil, nil
		}
	})
	return process.ReleaseControllingTTY(task, t.tty)
}

func (t *terminal) IncRef() {}

// DecRef is how a terminal hears that a process has let go of it, as at its
// exit. If that was the leader, the session loses the terminal, and the foreground and the stopped jobs are hung up.
func (t *terminal) DecRef(ctx context.Context) {
	leader := withLock(t, func() *kernel.ThreadGroup { return t.leader })
	if leader == nil || t.tty.ThreadGroup() != nil {
		return
	}
	var foreground *kernel.ProcessGroup
	if t.change(func() {
		if t.leader == leader {
			foreground, t.leader, t.foreground = t.foreground, nil, nil
		}
	}); foreground == nil {
		return
	}
	if send(foreground, linux.SIGHUP); t.masterClosed.Load() {
		send(foreground, linux.SIGCONT)
	}
	stopped := map[*kernel.ProcessGroup]bool{}
	for _, process := range leader.TaskSet().Root.ThreadGroups() {
		if process.Session() != foreground.Session() {
			continue
		}
		_ = process.ReleaseControllingTTY(ctx, t.tty) // It may have let go by itself.
		if process.Leader().StateStatus()[0] == 'T' {
			stopped[process.ProcessGroup()] = true
		}
	}
	for group := range stopped {
		if isOrphan(group, leader) {
			send(group, linux.SIGHUP, linux.SIGCONT)
		}
	}
}

// send has nothing to do about a receiver that has ended.
func send(to interface{ SendSignal(*linux.SignalInfo) error }, signals ...linux.Signal) {
	for _, signal := range signals {
		_ = to.SendSignal(kernel.SignalInfoPriv(signal))
	}
}

func members(group *kernel.ProcessGroup) []*kernel.ThreadGroup {
	return slices.DeleteFunc(group.Originator().TaskSet().Root.ThreadGroups(), func(process *kernel.ThreadGroup) bool {
		return process.ProcessGroup() != group
	})
}

// isOrphan says that a job has no shell that could continue it, other than one
// that is leaving. The kernel's own answer does not change when a parent exits.
func isOrphan(group *kernel.ProcessGroup, leaving *kernel.ThreadGroup) bool {
	return !slices.ContainsFunc(members(group), func(process *kernel.ThreadGroup) bool {
		parent := process.Leader().Parent()
		if parent == nil || parent.ThreadGroup() == leaving {
			return false
		}
		return parent.ThreadGroup().ProcessGroup() != group && parent.ThreadGroup().Session() == group.Session()
	})
}

// checkForeground stops a job that uses its controlling terminal from the background.
func (t *terminal) checkForeground(ctx context.Context, signal linux.Signal) error {
	task := kernel.TaskFromContext(ctx)
	if task == nil || task.ThreadGroup().TTY() != t.tty {
		return nil
	}
	group := task.ThreadGroup().ProcessGroup()
	if withLock(t, func() bool { return t.foreground == nil || t.foreground == group }) {
		return nil
	}
	ignored, _ := task.ThreadGroup().IgnoredAndCaughtSignals()
	switch deaf := (ignored|task.SignalMask())&linux.SignalSetOf(signal) != 0; {
	case deaf && signal == linux.SIGTTOU:
		return nil
	case deaf, isOrphan(group, nil):
		return linuxerr.EIO
	}
	send(group, signal)
	return linuxerr.ERESTARTSYS
}

// hangUp kills the open replicas and tells the leader, whose exit tells the foreground.
func (t *terminal) hangUp() {
	var leader *kernel.ThreadGroup
	t.change(func() {
		t.hangUps, leader = t.hangUps+1, t.leader
		t.line.DiscardInput()
	})
	if leader != nil {
		send(leader, linux.SIGHUP, linux.SIGCONT)
	}
	t.replicaWaiters.Notify(deadEvents)
}

func (t *terminal) signalForeground(signal linux.Signal) {
	switch group := withLock(t, func() *kernel.ProcessGroup { return t.foreground }); {
	case group == nil:
	case signal == linux.SIGTSTP && isOrphan(group, nil):
		// Linux lets an orphan handle the signal, but not stop for ever.
		for _, process := range members(group) {
			if _, caught := process.IgnoredAndCaughtSignals(); caught&linux.SignalSetOf(signal) != 0 {
				send(process, signal)
			}
		}
	default:
		send(group, signal)
	}
}

// answerOwner gives the foreground or the session, as the caller's namespace numbers it.
func (t *terminal) answerOwner(r request, at end) error {
	if at == replicaEnd && r.task.ThreadGroup().TTY() != t.tty {
		return linuxerr.ENOTTY
	}
	switch group := withLock(t, func() *kernel.ProcessGroup { return t.foreground }); {
	case r.command == linux.TIOCGPGRP:
		return r.answer(int32(r.task.PIDNamespace().IDOfProcessGroup(group)))
	case group == nil:
		return linuxerr.ENOTTY
	default:
		return r.answer(int32(r.task.PIDNamespace().IDOfSession(group.Session())))
	}
}

func (t *terminal) setForeground(r request) error {
	var id kernel.ProcessGroupID
	if err := r.take(func(value int32) { id = kernel.ProcessGroupID(value) }); err != nil {
		return err
	}
	process := r.task.ThreadGroup()
	if err := process.SetForegroundProcessGroupID(r.task, t.tty, id); err != nil {
		return err
	}
	// Under the lock, so that the later of two calls at once is the one that stays.
	t.change(func() {
		if group, err := process.ForegroundProcessGroup(t.tty); err == nil {
			t.foreground = group
		}
	})
	return nil
}
