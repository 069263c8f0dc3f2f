package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"sbx/internal/problem"
	"sbx/internal/wire"
	"sbx/pkg/api"
)

// Streams connects a command. A nil Stdin is empty, and a nil writer discards.
type Streams struct {
	// Stdin is read by a goroutine that is not waited for, so that a command
	// can end while its input is open and silent.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// A Process is a command in a workspace. It does not depend on the daemon.
type Process struct {
	name   string
	ctx    context.Context
	reply  *reply
	frames *wire.Frames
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
	r, err := c.openSession(ctx, workspacePath(name, "/exec"), req)
	if err != nil {
		return nil, err
	}
	return &Process{name: name, ctx: ctx, reply: r, frames: wire.NewFrames(r)}, nil
}

func (c *Client) openSession(ctx context.Context, path string, body any) (*reply, error) {
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {wire.Upgrade}, "Content-Type": {"application/json"}}
	r, err := c.send(ctx, request{method: http.MethodPost, path: path, header: header, body: body})
	if err != nil {
		return nil, err
	}
	for _, notice := range r.header.Values(wire.NoticeHeader) {
		c.report(api.Progress{Notice: notice})
	}
	return r, nil
}

// Signal sends a signal, named as "INT" or "KILL", to the command's process group.
func (p *Process) Signal(name string) error { return p.frames.Write(wire.Signal, []byte(name)) }

// Resize changes the size of the command's terminal.
func (p *Process) Resize(cols, rows uint16) error {
	return p.frames.WriteJSON(wire.Resize, api.TTY{Cols: cols, Rows: rows})
}

// Wait connects the streams, and returns when the command has ended and all its output is written.
func (p *Process) Wait(streams Streams) (api.Exit, error) {
	defer p.reply.Close()
	window, done := make(chan struct{}, wire.Window), make(chan struct{})
	defer close(done)
	go p.sendInput(streams.Stdin, window, done)
	outputs := map[wire.Kind]io.Writer{wire.Stdout: streams.Stdout, wire.Stderr: streams.Stderr}
	for {
		kind, payload, err := p.frames.Read()
		switch {
		case err != nil && p.ctx.Err() != nil:
			return api.Exit{}, context.Cause(p.ctx)
		case err != nil:
			return api.Exit{}, wire.Error(problem.New(problem.Unavailable, "the connection to %s was lost", p.name).
				Next("`sbx info %s` shows whether it still runs", p.name))
		case outputs[kind] != nil:
			if _, err := outputs[kind].Write(payload); err != nil {
				return api.Exit{}, err
			}
		case kind == wire.Taken && len(window) > 0:
			<-window
		case kind == wire.Exit:
			var exit api.Exit
			err := json.Unmarshal(payload, &exit)
			return exit, err
		case kind == wire.Failed:
			failure := new(api.Error)
			if err := json.Unmarshal(payload, failure); err != nil {
				return api.Exit{}, err
			}
			return api.Exit{}, failure
		}
	}
}

// sendInput ignores errors: input that cannot be read has ended, and a broken connection is seen by Wait.
func (p *Process) sendInput(stdin io.Reader, window chan<- struct{}, done <-chan struct{}) {
	if stdin != nil {
		_ = p.frames.Copy(wire.Stdin, stdin, func() error {
			select {
			case window <- struct{}{}:
				return nil
			case <-done:
				return io.ErrClosedPipe
			}
		})
	}
	_ = p.frames.Write(wire.StdinEOF, nil)
}
