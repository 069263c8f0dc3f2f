package guest

import (
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbx/pkg/guest/internal/procfs"
)

const (
	// promptQuiet is how long shells must sleep with no job to count as being at their prompt.
	promptQuiet = time.Second
	// jobRecheck is for a job that stops being one without exiting, as by becoming a daemon.
	jobRecheck = time.Minute
)

// hangUpWhenIdle ends a terminal whose connection is gone, as each one's is after
// a pause and in a fork. Whatever the user left running goes on until it ends by itself.
func (a *agent) hangUpWhenIdle(p *process) {
	var before []procfs.Member
	for p.running() {
		end := a.activity.begin()
		members := procfs.Session(p.pid)
		end()
		job := 0
		for _, m := range members {
			switch {
			case isMultiplexerClient(m, members):
				_ = unix.Kill(m.PID, unix.SIGHUP) // Its server keeps the windows.
			case !isInteractiveShell(m.Argv):
				job = m.PID
			}
		}
		// A shell in a loop has no job between two commands, but does not stay asleep.
		asleep := slices.EqualFunc(members, before, func(now, then procfs.Member) bool {
			return now.PID == then.PID && now.Asleep && now.Sleeps == then.Sleeps
		})
		switch before = members; {
		case job != 0:
			before = nil
			awaitExit(job, jobRecheck)
		case asleep && len(members) > 0:
			p.hangUp()
			return
		}
		time.Sleep(promptQuiet)
	}
}

func awaitExit(pid int, limit time.Duration) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		defer unix.Close(fd)
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(limit.Milliseconds())) // The caller looks again in any case.
	}
}

// isInteractiveShell is false for one that runs a script or a command.
func isInteractiveShell(argv []string) bool {
	shells := []string{"ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "nu", "sh", "tcsh", "zsh"}
	if len(argv) == 0 || !slices.Contains(shells, path.Base(strings.TrimPrefix(argv[0], "-"))) {
		return false
	}
	return !slices.ContainsFunc(argv[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
}

// isMultiplexerClient says that a process only shows windows that live elsewhere.
func isMultiplexerClient(m procfs.Member, session []procfs.Member) bool {
	hasChild := slices.ContainsFunc(session, func(other procfs.Member) bool { return other.Parent == m.PID })
	switch {
	case !m.Foreground || hasChild || len(m.Argv) == 0:
		return false
	case m.Name == "tmux: client": // which is also what a script's `tmux wait-for` is called
		return !slices.ContainsFunc(m.Argv, func(arg string) bool { return strings.HasPrefix(arg, "wait") || strings.HasPrefix(arg, "run") })
	}
	return slices.Contains([]string{"screen", "zellij"}, path.Base(m.Argv[0])) // screen's server calls itself SCREEN.
}
