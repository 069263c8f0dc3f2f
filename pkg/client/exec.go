package client

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// Streams connects a command. A nil Stdin is empty, and a nil writer discards.
type Streams struct {
	// Stdin is read by a goroutine that is not waited for, so that a command
	// can end while its input is open and silent.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A Process is a command in a workspace. Except over TCP, it does not depend on the daemon.
type Process struct {
	name    string
	ctx     context.Context
	reply   *reply
	frames  *sessionproto.Frames
	overdue atomic.Bool
}

// impatient ends a session that has been silent for longer than its command can run.
type impatient struct {
	*reply
	limit   time.Duration
	overdue *atomic.Bool
}

func (i impatient) Read(p []byte) (int, error) {
	defer time.AfterFunc(i.limit, func() {
		i.overdue.Store(true)
		i.Close()
	}).Stop()
	return i.reply.Read(p)
}

// Run runs a command to its end, waking the workspace if need be. A command
// that fails is not an error: its code is in the result.
func (c *Client) Run(ctx context.Context, name string, req api.ExecRequest, streams Streams) (api.Exit, error) {
	p, err := c.Exec(ctx, name, req)
	if err != nil {
		return api.Exit{}, err
	}
	return p.Wait(streams)
}

// Exec starts a command, waking the workspace if need be. The caller must call
// Wait. Canceling ctx hangs the command up.
func (c *Client) Exec(ctx context.Context, name string, req api.ExecRequest) (*Process, error) {
	p, err := c.openProcess(ctx, name, "/exec", req)
	if err == nil && req.TimeoutMS > 0 {
		// The supervisor keeps the time-out, once for the start and once for the command.
		limit := 2*time.Duration(req.TimeoutMS)*time.Millisecond + timeouts.Scale(15*time.Second)
		p.frames = sessionproto.NewFrames(impatient{p.reply, limit, &p.overdue})
	}
	return p, err
}

func (c *Client) openProcess(ctx context.Context, name, route string, req any) (*Process, error) {
	r, err := c.openSession(ctx, workspacePath(name, route), req)
	if err != nil {
		return nil, err
	}
	return &Process{name: name, ctx: ctx, reply: r, frames: sessionproto.NewFrames(r)}, nil
}

func (c *Client) openSession(ctx context.Context, path string, body any) (*reply, error) {
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {sessionproto.Upgrade}, "Content-Type": {"application/json"}}
	return c.send(ctx, request{method: http.MethodPost, path: path, header: header, body: body})
}

// Signal sends a signal, named as "INT" or "KILL", to the command's process group.
func (p *Process) Signal(name string) error { return p.frames.Write(sessionproto.Signal, []byte(name)) }

// Resize changes the size of the command's terminal.
func (p *Process) Resize(cols, rows uint16) error {
	return p.frames.WriteJSON(sessionproto.Resize, api.TTY{Cols: cols, Rows: rows})
}

// Wait connects the streams, and returns when the command has ended and all its output is written.
func (p *Process) Wait(streams Streams) (api.Exit, error) {
	defer p.reply.Close()
	exit, err := p.frames.Attend(streams.Stdin, streams.Stdout, streams.Stderr)
	if err != nil && p.overdue.Load() {
		return exit, sessionproto.Error(problem.New(problem.Timeout, "the supervisor of %s did not end the command at its time-out", p.name).
			Next("`sbx start %s` says whether it hangs, and what to do", p.name))
	}
	return exit, sessionproto.Explain(p.ctx, p.name, err)
}
