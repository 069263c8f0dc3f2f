package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/caller"
	"sbx/internal/layout"
	"sbx/internal/patience"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/unixsock"
	"sbx/pkg/api"
)

// ErrStuck means that a supervisor is alive and does not answer.
var ErrStuck = errors.New("its supervisor does not answer")

// Ready waits until the supervisor has finished what it is doing. With
// [ErrGone], here and below, all the workspace's processes have exited.
func Ready(ctx context.Context, dir layout.Workspace) error {
	return do(ctx, dir, request{Op: opReady})
}

// Snapshot fills the new directory dst with the running machine as it is now.
func Snapshot(ctx context.Context, dir layout.Workspace, dst layout.Machine) error {
	return do(ctx, dir, request{Op: opSnapshot, Dir: string(dst)})
}

// Pause saves the memory beside the disk, and waits until no process is left.
func Pause(ctx context.Context, dir layout.Workspace) error { return end(ctx, dir, opPause) }

// Stop shuts the guest down, and waits until no process is left.
func Stop(ctx context.Context, dir layout.Workspace) error { return end(ctx, dir, opStop) }

func end(ctx context.Context, dir layout.Workspace, op string) error {
	if err := do(ctx, dir, request{Op: op}); err != nil {
		return err
	}
	return awaitExit(ctx, dir)
}

// Unpack extracts into the guest's directory guestDir the archive that write produces, and syncs it.
func Unpack(ctx context.Context, dir layout.Workspace, guestDir string, write func(io.Writer) error) error {
	c, err := call(ctx, dir, request{Op: opUnpack, Dir: guestDir})
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	// A broken pipe means that the supervisor has a better error to tell.
	if err := write(c); err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) && ctx.Err() == nil {
		return err
	}
	_ = c.CloseWrite() // the reply tells
	return c.await(ctx)
}

// A Session is a supervisor's promise to serve a client's connection.
type Session struct{ c *channel }

// Exec gets a session that will run a command.
func Exec(ctx context.Context, dir layout.Workspace, command api.ExecRequest) (*Session, error) {
	c, err := call(ctx, dir, request{Op: opExec, Exec: &command})
	if err != nil {
		return nil, err
	}
	return &Session{c}, nil
}

// Hand passes the client's socket to the supervisor, so that the session does
// not depend on this process.
func (s *Session) Hand(client syscall.Conn) error {
	raw, err := client.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) {
		_, _, sendErr = s.c.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil)
	})
	return errors.Join(err, sendErr)
}

// Close gives the session up, unless it has been handed a client.
func (s *Session) Close() error { return s.c.Close() }

func do(ctx context.Context, dir layout.Workspace, req request) error {
	c, err := call(ctx, dir, req)
	if err != nil {
		return err
	}
	return c.Close()
}

// call sends a request and waits for its result. The connection stays open.
func call(ctx context.Context, dir layout.Workspace, req request) (*channel, error) {
	c, err := connect(ctx, dir)
	if err != nil {
		return nil, err
	}
	req.Caller = caller.Env(ctx)
	if err = c.greet(ctx, req); err == nil {
		err = c.await(ctx)
	}
	if err == nil {
		return c, nil
	}
	c.Close()
	if errors.Is(err, ErrGone) {
		if err := awaitExit(ctx, dir); err != nil {
			return nil, err
		}
	}
	return nil, err
}

// connect waits out the moments at which a supervisor holds the lock but has no socket.
func connect(ctx context.Context, dir layout.Workspace) (*channel, error) {
	for deadline := time.Now().Add(stuckAfter()); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		conn, err := unixsock.Dial(ctx, dir.Socket())
		if err == nil {
			return newChannel(conn), nil
		}
		if running, err := Running(dir); err != nil {
			return nil, err
		} else if !running {
			return nil, ErrGone
		}
		if time.Now().After(deadline) {
			return nil, stuck(err)
		}
	}
	return nil, context.Cause(ctx)
}

func stuckAfter() time.Duration { return patience.Scale(15 * time.Second) }

func stuck(cause error) error {
	return problem.New(problem.Unavailable, "%w (%w)", ErrStuck, cause).Next("`sbx stop` ends it, and `sbx start` then boots from the disk")
}

// greet sends the request and reads the reply that says it has arrived.
func (c *channel) greet(ctx context.Context, req request) error {
	_ = c.SetDeadline(time.Now().Add(stuckAfter()))
	defer context.AfterFunc(ctx, func() { c.Close() })()
	err := c.send(req)
	if err == nil {
		err = c.decoder.Decode(new(reply))
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return stuck(fmt.Errorf("nothing for %s", stuckAfter()))
	case err != nil:
		return ErrGone
	}
	return c.SetDeadline(time.Time{})
}

// await passes notices on until the result comes.
func (c *channel) await(ctx context.Context) error {
	// The end of our half tells the supervisor to give up. It gets a moment to
	// do so, so that it is not still writing where the caller cleans up.
	defer context.AfterFunc(ctx, func() {
		_ = c.CloseWrite()
		_ = c.SetReadDeadline(time.Now().Add(2 * time.Second))
	})()
	for {
		var r reply
		err := c.decoder.Decode(&r)
		switch {
		case ctx.Err() != nil && (err != nil || r.Done):
			return context.Cause(ctx)
		case err != nil:
			return ErrGone
		case r.Error != nil:
			return r.Error
		case r.Done:
			return nil
		case r.Progress != nil:
			progress.Report(ctx, *r.Progress)
		case r.Notice != "":
			progress.Notice(ctx, "%s", r.Notice)
		}
	}
}
