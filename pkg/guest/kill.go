package guest

import (
	"slices"
	"syscall"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/guest/internal/procfs"
)

// killGrace is how long a job gets after it is asked to end, and after SIGKILL.
const killGrace = 10 * time.Second

// kill ends a job with all that it started, but for what has left for a session of its own, as a daemon does.
func (j *job) kill() error {
	ask := []syscall.Signal{syscall.SIGTERM, syscall.SIGCONT}
	if j.shared != nil || j.onTerminal && isInteractiveShell(j.about.Argv) {
		ask = slices.Insert(ask, 0, syscall.SIGHUP) // An interactive shell ignores SIGTERM.
	}
	for _, signal := range ask {
		j.signalAll(signal)
	}
	if j.awaitAll(func() {}) || j.awaitAll(func() { j.signalAll(syscall.SIGKILL) }) {
		return nil
	}
	return problem.New(problem.Conflict, "a process of job %d outlasts SIGKILL", j.about.ID).Next("it may wait for a disk; `sbx stop` ends everything")
}

// members is empty once another process has been given the job's PID, which happens only after the last of them.
func (j *job) members() []procfs.Member {
	if j.pid == 0 {
		return nil
	}
	ended := !j.running()
	members := procfs.Session(j.pid)
	if ended && slices.ContainsFunc(members, func(m procfs.Member) bool { return m.PID == j.pid }) {
		return nil
	}
	return members
}

func (j *job) signalAll(signal syscall.Signal) {
	members := j.members()
	if len(members) == 0 {
		j.signalGroup(signal) // The guest may have unmounted /proc.
	}
	for _, m := range members {
		_ = syscall.Kill(m.PID, signal) // It may have just gone.
	}
}

// awaitAll reports whether all of the job's processes ended in time. It calls again before each look.
func (j *job) awaitAll(again func()) bool {
	for deadline, pause := time.Now().Add(killGrace), time.Millisecond; time.Now().Before(deadline); pause = min(2*pause, 200*time.Millisecond) {
		again()
		if time.Sleep(pause); !j.running() && len(j.members()) == 0 {
			return true
		}
	}
	return false
}
