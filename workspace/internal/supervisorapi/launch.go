package supervisorapi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/hostnet"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/logfile"
	"sbx/internal/sys/unixsock"
)

// Processes runs each supervisor as a process of this binary, reached through its socket.
type Processes struct{}

// Launch implements [Supervisors].
func (Processes) Launch(ctx context.Context, cfg Config) error {
	c, err := spawnAndConfigure(ctx, cfg)
	if err == nil {
		c.Close()
	}
	return err
}

func spawnAndConfigure(ctx context.Context, cfg Config) (*Channel, error) {
	// The lock is taken here and inherited, so there is no moment at which a
	// supervisor exists and the workspace looks idle.
	held, err := lock.Try(cfg.Dir.Lock())
	if err != nil {
		return nil, fmt.Errorf("launch %s: %w", cfg.Name, err)
	}
	c, err := spawn(cfg, held)
	held.Close()
	if err != nil {
		return nil, err
	}
	if err := c.configure(ctx, cfg); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

const spareLimit = 3 * time.Minute

// hostAuthorities is read once for all supervisors, as it takes 11 ms to tell them from the public ones.
var hostAuthorities = sync.OnceValue(hostnet.Host{}.PrivateAuthorities)

// configure waits for a supervisor that fails to be gone.
func (c *Channel) configure(ctx context.Context, cfg Config) error {
	cfg.Authorities = hostAuthorities()
	var stop func()
	if cfg.Spare {
		ctx, stop = timeouts.Within(ctx, spareLimit) // it has no socket at which to be asked
	} else {
		ctx, stop = whileHealthy(ctx, cfg.Dir)
	}
	defer stop()
	err := c.Send(cfg)
	if err == nil {
		err = c.await(ctx)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	if errors.Is(err, ErrGone) || errors.Is(err, syscall.EPIPE) {
		err = problem.New(problem.Internal, "the supervisor of %s died while it started", cfg.Name).Next("try again")
	}
	return errors.Join(err, awaitExit(ctx, cfg.Dir))
}

func spawn(cfg Config, held *os.File) (*Channel, error) {
	crashLog, err := logfile.OpenCrashLog(cfg.Dir.SupervisorLog())
	if err != nil {
		return nil, err
	}
	defer crashLog.Close()
	ours, theirs, err := unixsock.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd := &exec.Cmd{
		// This build, even if the file has since been replaced. The name is for ps.
		Path: "/proc/self/exe", Args: []string{"sbx", Role, cfg.Name},
		Env: append(os.Environ(), "GOGC=off"), // see the supervisor's collectLater
		Dir: "/", Stderr: crashLog, ExtraFiles: []*os.File{held, theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		ours.Close()
		return nil, fmt.Errorf("start the supervisor: %w", err)
	}
	go cmd.Wait() //nolint:errcheck // only to reap it; the lock tells whether it lives
	return NewChannel(ours), nil
}

// Running reports whether a supervisor, or its runtime, is alive in dir.
func Running(dir layout.Workspace) (bool, error) { return lock.Held(dir.Lock()) }

// awaitExit waits for a supervisor that is on its way out.
func awaitExit(ctx context.Context, dir layout.Workspace) error {
	return whileRunning(ctx, dir, func() {})
}

// Kill implements [Supervisors].
func (Processes) Kill(ctx context.Context, dir layout.Workspace) error {
	return whileRunning(ctx, dir, func() { killListener(ctx, dir) })
}

func whileRunning(ctx context.Context, dir layout.Workspace, act func()) error {
	limit := timeouts.Scale(30 * time.Second)
	deadline := time.Now().Add(limit)
	for pause := 500 * time.Microsecond; ; pause = min(pause*5/4, 50*time.Millisecond) {
		if running, err := Running(dir); err != nil || !running {
			return err
		}
		if time.Now().After(deadline) {
			return problem.New(problem.Timeout, "a process still holds %s after %s", dir.Lock(), limit).
				Next("it may be waiting for a failing disk; read dmesg")
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		act()
		time.Sleep(pause)
	}
}

// killListener asks the kernel who listens on the socket, so no stored process
// ID can lead it to an unrelated process.
func killListener(ctx context.Context, dir layout.Workspace) {
	conn, err := unixsock.Dial(ctx, dir.Socket())
	if err != nil {
		return
	}
	defer conn.Close()
	if peer := peerOf(conn); peer > 0 {
		_ = unix.Kill(int(peer), unix.SIGKILL) // the caller watches the lock
	}
}
