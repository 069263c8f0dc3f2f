package kernelprobe

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A job is a shell script on a terminal, with one more descriptor on which it can tell how far it has come.
type job struct{ pid, progress int }

func (p pty) start(script string, attributes syscall.SysProcAttr) job {
	r, w := pipe()
	defer unix.Close(w)
	end := uintptr(p.replica)
	pid := must(syscall.ForkExec("/bin/sh", []string{"sh", "-c", script}, &syscall.ProcAttr{
		Env: []string{"PATH=/usr/bin:/bin"}, Files: []uintptr{end, end, end, uintptr(w)}, Sys: &attributes,
	}))
	return job{pid, r}
}

func (p pty) inForeground(script string) job {
	return p.start(script, syscall.SysProcAttr{Foreground: true, Ctty: p.replica})
}

func (p pty) inBackground(script string) job {
	return p.start(script, syscall.SysProcAttr{Setpgid: true})
}

func (p pty) asLeader(script string) job {
	return p.start(script, syscall.SysProcAttr{Setsid: true, Setctty: true})
}

func (j job) tells() string { return readUntil(j.progress, "\n") }

// next waits until the job stops or ends.
func (j job) next() string {
	var status unix.WaitStatus
	must(unix.Wait4(j.pid, &status, unix.WUNTRACED, nil))
	switch {
	case status.Stopped():
		return "stopped by " + unix.SignalName(status.StopSignal())
	case status.Signaled():
		return "killed by " + unix.SignalName(status.Signal())
	}
	return fmt.Sprint("exit ", status.ExitStatus())
}

func (j job) kill() string { return say(unix.Kill(-j.pid, unix.SIGKILL), j.next()) }

const sleeper = "echo >&3; exec sleep 60"

func keyToForeground(key string) func(pty) string {
	return func(p pty) string {
		// It runs no further program: gVisor drops a stop signal that meets an execve.
		j := p.inForeground("ulimit -c 0; echo >&3; read line")
		defer unix.Kill(j.pid, unix.SIGKILL) //nolint:errcheck // only a stopped one is left
		return say(j.tells(), write(p.master, key), j.next())
	}
}

func stoppedInBackground(script string) func(pty) string {
	return func(p pty) string {
		j := p.inBackground(script)
		return say(j.next(), j.kill())
	}
}

// asShell is what a process sees that leads a session on the terminal.
func asShell() map[string]func(pty) string {
	return map[string]func(pty) string{
		"the interrupt key": keyToForeground("\x03"), "the quit key": keyToForeground("\x1c"), "the suspend key": keyToForeground("\x1a"),
		"a resize": func(p pty) string {
			j := p.inForeground("trap 'stty size >&3; exit 3' WINCH; echo >&3; while :; do sleep 0.05; done")
			return say(j.tells(), unix.IoctlSetWinsize(p.master, unix.TIOCSWINSZ, &unix.Winsize{Row: 41, Col: 123}), j.tells(), j.next())
		},
		"a reader in the background is brought to the front": func(p pty) string {
			j := p.inBackground(`read line; echo "$line" >&3`)
			return say(j.next(), unix.IoctlSetPointerInt(p.replica, unix.TIOCSPGRP, j.pid), unix.Kill(j.pid, unix.SIGCONT), write(p.master, "hello\r"), j.tells(), j.next())
		},
		"a reader in the background that ignores it": func(p pty) string { return p.inBackground("trap '' TTIN; exec cat").next() },
		"a reader in the background whose parent has gone": func(p pty) string {
			j := p.inBackground(`(while kill -0 $$; do sleep 0.05; done; cat </dev/tty; echo $? >&3) 2>&- &`)
			return say(j.next(), j.tells())
		},
		"a writer in the background": func(p pty) string { return say(p.inBackground("echo text").next(), readUntil(p.master, "\n")) },
		"a writer in the background with TOSTOP": func(p pty) string {
			setTermios(p.replica, func(t *unix.Termios) { t.Lflag |= unix.TOSTOP })
			return say(stoppedInBackground("echo text")(p), p.inBackground("trap '' TTOU; echo text").next())
		},
		"settings from the background": stoppedInBackground("exec stty -echo"),
		"owners": func(p pty) string {
			j := p.inForeground(sleeper)
			owners := func(fd int) string {
				return say(must(unix.IoctlGetUint32(fd, unix.TIOCGPGRP)) == uint32(j.pid), must(unix.IoctlGetUint32(fd, unix.TIOCGSID)) == uint32(os.Getpid()))
			}
			stat := statFields(os.Getpid())
			return say(j.tells(), owners(p.master), owners(p.replica), stat[6] != "0", stat[7] == fmt.Sprint(j.pid), j.kill())
		},
		"a foreground that is no job of this session": func(p pty) string {
			set := func(group int) error { return unix.IoctlSetPointerInt(p.replica, unix.TIOCSPGRP, group) }
			return say(set(-1), set(1<<30), set(must(unix.Getpgid(os.Getppid()))))
		},
		"a second terminal": func(p pty) string {
			master, replica := openTerminal()
			must(unix.Open(replicaPath(master), unix.O_RDWR, 0))
			own := must(unix.Open("/dev/tty", unix.O_RDWR, 0))
			return say(unix.IoctlSetInt(replica, unix.TIOCSCTTY, 0), unix.IoctlSetInt(p.replica, unix.TIOCSCTTY, 0), write(own, "first\n"), readUntil(p.master, "\n"))
		},
		"giving the terminal up": func(p pty) string {
			j := p.inForeground(sleeper)
			seen := say(j.tells(), unix.IoctlSetInt(p.replica, unix.TIOCNOTTY, 0), j.next())
			_, err := unix.Open("/dev/tty", unix.O_RDWR, 0)
			return say(seen, err)
		},
	}
}

// lead is the process for an observation of [asShell].
func lead(name string) {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP) // Unlike ignoring it, this is not inherited.
	must(unix.Setsid())
	var p pty
	p.master, _ = openTerminal()
	p.replica = must(unix.Open(replicaPath(p.master), unix.O_RDWR|unix.O_CLOEXEC, 0)) // which makes it the controlling one
	fmt.Print(asShell()[name](p))
}

func jobs() map[string]observation {
	all := map[string]observation{}
	for name := range asShell() {
		all["jobs: "+name] = func() string {
			out, err := OnHost("lead", name).CombinedOutput()
			if err != nil {
				panic(string(out))
			}
			return string(out)
		}
	}
	const waitForHangUp = `sh -c 'trap "echo hung up >&3; exit" HUP; echo ready >&3; while :; do sleep 0.05; done'`
	for name, observe := range map[string]func(pty) string{
		"the suspend key with no shell to go back to": func(p pty) string {
			j := p.asLeader(`echo >&3; read line; exit 4`)
			return say(j.tells(), p.press("\x1a", "^Z"), write(p.master, "\r"), j.next())
		},
		"a hang-up ends the leader": func(p pty) string {
			j := p.asLeader(sleeper)
			return say(j.tells(), unix.Close(p.master), j.next())
		},
		"a hang-up ends the input of a leader that ignores it": func(p pty) string {
			j := p.asLeader(`trap '' HUP; echo >&3; read line; read line; echo $? >&3`)
			return say(j.tells(), unix.Close(p.master), j.tells(), j.next())
		},
		"a hang-up reaches the foreground through the leader": func(p pty) string {
			j := p.asLeader("set -m; " + waitForHangUp + "; :")
			return say(j.tells(), unix.Close(p.master), j.next(), j.tells())
		},
		"the leader's exit hangs the foreground up": func(p pty) string {
			j := p.asLeader(waitForHangUp + " & read line")
			return say(j.tells(), write(p.master, "\r"), j.next(), j.tells())
		},
		"the leader's exit spares the background, and takes its terminal": func(p pty) string {
			j := p.asLeader(`set -m; (while kill -0 $$; do sleep 0.05; done; (: </dev/tty); echo $? >&3) 2>&- &`)
			return say(j.next(), j.tells())
		},
		"the leader's exit hangs up a stopped job": func(p pty) string {
			j := p.asLeader(`set -m; sh -c 'trap "echo hung up >&3" HUP; kill -STOP $$'; kill -KILL $$`)
			return say(j.next(), j.tells())
		},
		"a terminal serves one session after another": func(p pty) string {
			return say(p.asLeader(": </dev/tty").next(), p.asLeader(": </dev/tty").next())
		},
	} {
		all["jobs: "+name] = onTerminal(observe)
	}
	return all
}

// statFields counts from 0, with a name that has no spaces.
func statFields(pid int) []string {
	return strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))))
}
