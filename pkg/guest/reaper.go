package guest

import (
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// The reaper waits for every child, orphans included. So nothing else in the
// agent may wait for one, which rules out os/exec.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]*child
}

type child struct {
	pid        int
	onTerminal bool
	exited     chan struct{}
	status     syscall.WaitStatus // set before exited is closed
}

func newReaper() *reaper {
	r := &reaper{waiting: map[int]*child{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		for range deaths {
			r.reap()
		}
	}()
	return r
}

func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return nil, err
	}
	c := &child{pid: pid, onTerminal: attr.Sys.Setctty, exited: make(chan struct{})}
	r.waiting[pid] = c
	return c, nil
}

// reap collects the dead and reports whether any child is left.
func (r *reaper) reap() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return err == nil
		}
		if c := r.waiting[pid]; c != nil && !status.Stopped() {
			delete(r.waiting, pid)
			c.status = status
			close(c.exited)
		}
	}
}

func (r *reaper) hangUpTerminals() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.waiting {
		if c.onTerminal {
			c.signalGroup(syscall.SIGHUP)
		}
	}
}

func (c *child) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

// signalGroup does nothing once the child is gone, as its ID may be reused.
func (c *child) signalGroup(sig syscall.Signal) {
	if c.running() {
		_ = syscall.Kill(-c.pid, sig)
	}
}
