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
		settings := p.resumeOutput()
		job, inBuiltin := 0, false
		for _, m := range members {
			switch {
			case isMultiplexerClient(m, members):
				_ = unix.Kill(m.PID, unix.SIGHUP) // Its server keeps the windows.
			case !isInteractiveShell(m.Argv):
				job = m.PID
			case m.Redirected || m.Foreground && editsLines(m.Argv) && settings.Lflag&unix.ICANON != 0:
				inBuiltin = true // such as a loop around read
			}
		}
		// A shell in a loop has no job between two commands. But it does not stay asleep,
		// and it sleeps with the terminal given away. gVisor shows only the second.
		inForeground := slices.ContainsFunc(members, func(m procfs.Member) bool { return m.Foreground })
		asleep := slices.EqualFunc(members, before, func(now, then procfs.Member) bool {
			return now.PID == then.PID && now.Asleep && now.Sleeps == then.Sleeps
		})
		switch before = members; {
		case job != 0:
			before = nil
			awaitExit(job, jobRecheck)
		case asleep && !inBuiltin && inForeground:
			p.hangUp()
			return
		}
		time.Sleep(promptQuiet)
	}
}

// resumeOutput undoes a Ctrl-S, since nobody is left to press Ctrl-Q. It gives the terminal's settings.
func (p *process) resumeOutput() (settings unix.Termios) {
	// A terminal that has been closed needs neither.
	_ = control(p.stdin, func(fd int) error {
		now, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return err
		}
		if settings = *now; now.Iflag&unix.IXON == 0 {
			return nil
		}
		now.Iflag &^= unix.IXON
		return unix.IoctlSetTermios(fd, unix.TCSETS, now)
	})
	return settings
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
	if len(argv) == 0 || !slices.Contains(shells, shellName(argv)) {
		return false
	}
	return firstOperand(argv, "--rcfile", "--init-file", "-o", "-O") == ""
}

func shellName(argv []string) string { return path.Base(strings.TrimPrefix(argv[0], "-")) }

// editsLines says that a shell takes the terminal out of canonical mode at its prompt.
func editsLines(argv []string) bool {
	return slices.Contains([]string{"bash", "fish", "nu", "tcsh", "zsh"}, shellName(argv))
}

// firstOperand passes over options, and the values of those that are named.
func firstOperand(argv []string, withValue ...string) string {
	for i := 1; i < len(argv); i++ {
		if slices.Contains(withValue, argv[i]) {
			i++
		} else if !strings.HasPrefix(argv[i], "-") {
			return argv[i]
		}
	}
	return ""
}

// isMultiplexerClient says that a process only shows windows that live elsewhere.
func isMultiplexerClient(m procfs.Member, session []procfs.Member) bool {
	hasChild := slices.ContainsFunc(session, func(other procfs.Member) bool { return other.Parent == m.PID })
	switch {
	case !m.Foreground || hasChild || len(m.Argv) == 0:
		return false
	case m.Name == "tmux: client": // which is also what a script's `tmux wait-for` is called
		command := firstOperand(m.Argv, "-f", "-L", "-S", "-T")
		return !strings.HasPrefix(command, "wait") && !strings.HasPrefix(command, "run")
	}
	return slices.Contains([]string{"screen", "zellij"}, path.Base(m.Argv[0])) // screen's server calls itself SCREEN.
}
