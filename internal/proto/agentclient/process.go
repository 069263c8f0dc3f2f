package agentclient

import (
	"context"
	"errors"
	"io"
	"strconv"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

// A Process is a command running in the guest. Stdout and Stderr share one
// window, so both must be read.
type Process struct {
	Stdin          io.WriteCloser
	Stdout, Stderr io.Reader

	channel ssh.Channel
	ended   chan struct{}
	code    int // set before ended is closed; negative if none came
}

// Start runs a command. The context bounds the start alone. A program that is
// missing or not executable starts, and ends with 127 or 126.
func (c *Client) Start(ctx context.Context, command agentproto.Command) (*Process, error) {
	return bounded(ctx, func() (*Process, error) {
		channel, requests, err := c.open(agentproto.ChannelExec, command)
		if err != nil {
			return nil, err
		}
		p := &Process{Stdin: stdin{channel}, Stdout: channel, Stderr: channel.Stderr(), channel: channel, ended: make(chan struct{})}
		go p.watch(requests)
		return p, nil
	}, func(p *Process) { p.Close() })
}

func (p *Process) watch(requests <-chan *ssh.Request) {
	p.code = -1
	for request := range requests {
		_ = request.Reply(false, nil)
		if p.code = exitCode(request); p.code >= 0 {
			break
		}
	}
	close(p.ended)
	ssh.DiscardRequests(requests)
}

func exitCode(request *ssh.Request) int {
	var status agentproto.ExitStatus
	var signal agentproto.ExitSignal
	switch {
	case request.Type == "exit-status" && ssh.Unmarshal(request.Payload, &status) == nil:
		return int(min(status.Code, 255))
	case request.Type == "exit-signal" && ssh.Unmarshal(request.Payload, &signal) == nil:
		if number := unix.SignalNum("SIG" + signal.Name); number != 0 {
			return 128 + int(number)
		}
		// Real-time signals have no names.
		if number, err := strconv.ParseUint(signal.Name, 10, 7); err == nil {
			return 128 + int(number)
		}
		return 255
	}
	return -1
}

// Wait gives the exit code, 128+N for signal N. All output has arrived by
// then, and what is unread can still be read.
func (p *Process) Wait() (code int, err error) {
	<-p.ended
	if p.code < 0 {
		return 0, problem.New(problem.Unavailable, "the connection to the workspace ended before the command did").
			Next("`sbx ls` shows whether the workspace still runs; if so, the command may too")
	}
	return p.code, nil
}

// Resize changes the size of the terminal.
func (p *Process) Resize(cols, rows uint16) error {
	_, err := p.channel.SendRequest("window-change", false, ssh.Marshal(agentproto.WindowChange{Cols: uint32(cols), Rows: uint32(rows)}))
	return err
}

// Signal sends a signal, named as "INT", to the process group.
func (p *Process) Signal(name string) error {
	if unix.SignalNum("SIG"+name) == 0 {
		return problem.New(problem.Invalid, "no signal is named %q", name).Next("use a name such as INT, TERM or KILL")
	}
	_, err := p.channel.SendRequest("signal", false, ssh.Marshal(agentproto.Signal{Name: name}))
	return err
}

// Close releases the process, and hangs it up if it still runs.
func (p *Process) Close() error { return ignoreEOF(p.channel.Close()) }

type stdin struct{ channel ssh.Channel }

func (s stdin) Write(p []byte) (int, error) { return s.channel.Write(p) }
func (s stdin) Close() error                { return ignoreEOF(s.channel.CloseWrite()) }

// ignoreEOF forgives closing what the agent has closed already.
func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
