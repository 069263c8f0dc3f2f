package supervisorapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/caller"
	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
)

// ErrStuck means that a supervisor is alive and does not answer.
var ErrStuck = errors.New("its supervisor does not answer")

// Do implements [Supervisors].
func (Processes) Do(ctx context.Context, dir layout.Workspace, req Request) error {
	c, err := call(ctx, dir, req)
	if err != nil {
		return err
	}
	defer c.Close()
	switch req.Op {
	case OpPause, OpStop:
		c.Close()
		return awaitExit(ctx, dir)
	case OpGit:
		if req.Git.Found != nil {
			defer context.AfterFunc(ctx, func() { c.Close() })()
			_ = c.Receive(req.Git.Found) // an older supervisor sends nothing
		}
	case OpUnpack:
		return c.sendArchive(ctx, req.Archive)
	}
	return nil
}

func (c *Channel) sendArchive(ctx context.Context, write func(io.Writer) error) error {
	defer context.AfterFunc(ctx, func() { c.Close() })()
	// A broken pipe means that the supervisor has a better error to tell.
	if err := write(c); err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) && ctx.Err() == nil {
		return err
	}
	_ = c.CloseWrite() // the reply tells
	return c.await(ctx)
}

// call sends a request and waits for its result. The connection stays open.
func call(ctx context.Context, dir layout.Workspace, req Request) (*Channel, error) {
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
func connect(ctx context.Context, dir layout.Workspace) (*Channel, error) {
	for deadline := time.Now().Add(stuckAfter()); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		conn, err := unixsock.Dial(ctx, dir.Socket())
		if err == nil {
			return NewChannel(conn), nil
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

func stuckAfter() time.Duration { return timeouts.Scale(15 * time.Second) }

func stuck(cause error) error {
	return problem.New(problem.Unavailable, "%w (%w)", ErrStuck, cause).Next("`sbx stop` ends it, and `sbx start` then boots from the disk")
}

// greet sends the request and reads the reply that says it has arrived.
func (c *Channel) greet(ctx context.Context, req Request) error {
	_ = c.SetDeadline(time.Now().Add(stuckAfter()))
	defer context.AfterFunc(ctx, func() { c.Close() })()
	err := c.Send(req)
	if err == nil {
		err = c.decoder.Decode(new(Reply))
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
func (c *Channel) await(ctx context.Context) error {
	// The end of our half tells the supervisor to give up. It gets a moment to
	// do so, so that it is not still writing where the caller cleans up.
	defer context.AfterFunc(ctx, func() {
		_ = c.CloseWrite()
		_ = c.SetReadDeadline(time.Now().Add(2 * time.Second))
	})()
	for {
		var r Reply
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
