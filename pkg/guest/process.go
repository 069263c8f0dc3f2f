package guest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

// A process is a started command, with the agent's ends of its streams. On a
// terminal stdin and stdout are the same file, and stderr is nil.
type process struct {
	*child
	stdin, stdout, stderr *os.File
}

// start gives a program that cannot be run the message and exit code that a
// shell would.
func (c *command) start(children *reaper) (*process, error) {
	p := &process{}
	open := p.openPipes
	if c.terminal != nil {
		open = p.openTerminal
	}
	stdio, err := open(c)
	if err == nil {
		defer closeAll(stdio[:])
		fork := func() (err error) {
			p.child, err = c.fork(children, stdio)
			return err
		}
		if c.within != nil {
			err = c.within(fork)
		} else {
			err = fork()
		}
		var errno syscall.Errno
		if errors.As(err, &errno) && errno != syscall.EAGAIN && errno != syscall.ENOMEM {
			p.child, err = stillborn(c, errno, stdio[2]), nil
		}
	}
	if err != nil {
		p.closeStreams()
		if !problem.Is(err, problem.Invalid) {
			err = problem.New(problem.Unavailable, "cannot start a process in the workspace: %v", err).
				Next("it may be out of memory, processes or terminals; end some processes, or run `sbx stop NAME` and `sbx start NAME`")
		}
		return nil, err
	}
	return p, nil
}

func stillborn(c *command, cause syscall.Errno, stderr int) *child {
	code, reason := 126, cause.Error()
	if cause == syscall.ENOENT {
		code = 127
		if !strings.Contains(c.program, "/") {
			reason = "command not found"
		}
	}
	// Nobody reads yet, so the message must fit the stream's buffer.
	_, _ = unix.Write(stderr, fmt.Appendf(nil, "sbx: %.256s: %s\n", c.program, reason))
	dead := &child{onTerminal: c.terminal != nil, exited: make(chan struct{}), status: syscall.WaitStatus(code << 8)}
	close(dead.exited)
	return dead
}

// openPipes returns the child's ends.
func (p *process) openPipes(c *command) (stdio [3]int, err error) {
	for i, file := range []**os.File{&p.stdin, &p.stdout, &p.stderr} {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			closeAll(stdio[:i])
			return stdio, err
		}
		ours, theirs := ends[0], ends[1]
		if i == 0 {
			ours, theirs = theirs, ours
		}
		// Opening /dev/stderr is subject to the pipe's owner.
		_ = unix.Fchown(theirs, int(c.user.uid), int(c.user.gid))
		_ = unix.SetNonblock(ours, true)
		*file, stdio[i] = os.NewFile(uintptr(ours), "pipe"), theirs
	}
	return stdio, nil
}

// closeAll closes a descriptor that is repeated only once.
func closeAll(fds []int) {
	for i, fd := range fds {
		if i == 0 || fd != fds[i-1] {
			unix.Close(fd)
		}
	}
}

func (p *process) hangUp() {
	p.signalGroup(syscall.SIGHUP)
	p.signalGroup(syscall.SIGCONT)
	p.closeStreams()
}

func (p *process) closeStreams() {
	p.stdin.Close()
	p.stdout.Close()
	p.stderr.Close()
}

// control runs a system call on f without making it blocking, as Fd would.
func control(f *os.File, call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = call(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
