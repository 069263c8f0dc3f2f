package supervisorapi

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"sbx/internal/base/progress"
	"sbx/internal/proto/caller"
	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
	"sbx/workspace/internal/gitlogin"
)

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
		ctx, stop := whileHealthy(ctx, dir)
		defer stop()
		return c.sendArchive(ctx, req.Archive)
	case OpWeigh:
		return c.receiveResult(req.Weight)
	case OpDiskVersion:
		return c.receiveResult(req.DiskVersion)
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

// receiveResult reads the value that follows some replies at once.
func (c *Channel) receiveResult(v any) error {
	_ = c.SetReadDeadline(time.Now().Add(stuckAfter()))
	if err := c.Receive(v); errors.Is(err, os.ErrDeadlineExceeded) {
		return silent()
	} else if err != nil {
		return ErrGone
	}
	return nil
}

// call sends a request and waits for its result, unless the workspace hangs. The connection stays open.
func call(ctx context.Context, dir layout.Workspace, req Request) (*Channel, error) {
	ctx, stop := whileHealthy(ctx, dir)
	defer stop()
	return exchange(ctx, dir, req)
}

func exchange(ctx context.Context, dir layout.Workspace, req Request) (*Channel, error) {
	c, err := connect(ctx, dir)
	if err != nil {
		return nil, err
	}
	req.Caller = gitlogin.Allowed(caller.Env(ctx)) // a supervisor of an older sbx keeps all that it is sent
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
			return nil, silent()
		}
	}
	return nil, context.Cause(ctx)
}

// greet sends the request and reads the reply that says it has arrived.
func (c *Channel) greet(ctx context.Context, req Request) error {
	_ = c.SetDeadline(time.Now().Add(stuckAfter()))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if req.Op == OpStop {
		// It is about to be killed if it does not answer, and its guest may have writes to finish.
		peerOf(c.UnixConn).Continue()
	}
	defer time.AfterFunc(HealthStep/4, func() {
		if err := checkNotStopped(peerOf(c.UnixConn)); err != nil {
			cancel(err)
		}
	}).Stop()
	err := c.Send(req)
	if err == nil {
		err = c.decoder.Decode(new(Reply))
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return silent()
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
		grace := 2 * time.Second
		if errors.Is(context.Cause(ctx), ErrStuck) {
			grace = HealthStep / 4
		}
		_ = c.SetReadDeadline(time.Now().Add(grace))
	})()
	for {
		var r Reply
		err := c.decoder.Decode(&r)
		switch {
		case err == nil && r.Done && r.Error == nil && errors.Is(context.Cause(ctx), ErrStuck):
			return nil // it came back at the last moment
		case ctx.Err() != nil && (err != nil || r.Done):
			return context.Cause(ctx)
		case err != nil:
			return ErrGone
		case r.Error != nil && r.Stuck:
			return Stuck(r.Error)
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
