package guest

import (
	"context"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
)

// serveInside accepts a channel for work that the agent does itself. ctx ends when the client has gone.
func (c *connection) serveInside(request ssh.NewChannel, work func(ctx context.Context, channel ssh.Channel) syscall.WaitStatus) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		ssh.DiscardRequests(requests)
		cancel()
	}()
	status := work(ctx, channel)
	(&session{conn: c, channel: channel}).sendStatus(status)
}

// reported tells the client of a failure, and gives the status that goes with it.
func reported(channel ssh.Channel, err error) syscall.WaitStatus {
	return syscall.WaitStatus(filecopy.Report(channel.Stderr(), err) << 8)
}

// serveFollow sends a job's output in frames, which keep its two streams in order. The job outlives the channel.
func (c *connection) serveFollow(request ssh.NewChannel, asked agentproto.Command, call agentproto.ProcessCall) {
	b := &c.agent.background
	j, f, err := b.follow(c.agent, asked, call)
	if err != nil {
		refuse(request, err)
		return
	}
	defer j.output.leave(f)
	c.serveInside(request, func(ctx context.Context, channel ssh.Channel) syscall.WaitStatus {
		frames := sessionproto.NewFrames(channel)
		send := func(p piece) error {
			kind := sessionproto.Stdout
			if p.stderr {
				kind = sessionproto.Stderr
			}
			for part := range slices.Chunk(p.data, sessionproto.MaxPayload) {
				if err := frames.Write(kind, part); err != nil {
					return err
				}
				p.offset += int64(len(part))
				j.output.advance(f, p.offset)
			}
			return nil
		}
		if frames.WriteJSON(agentproto.FrameProcess, api.ProcessEvent{Process: new(j.describe())}) != nil || !j.output.replay(f.offset, send, ctx.Done()) {
			return 0 // nobody is left to be told
		}
		end := api.ProcessEvent{Exit: j.describe().Exit}
		if j.status.Signaled() {
			end.Signal = int(j.status.Signal())
		}
		if frames.WriteJSON(agentproto.FrameEnd, end) == nil && j.followed {
			b.forget(j)
		}
		return j.outcome()
	})
}

// follow adds a follower to a job. That of a new job is there before its first output.
func (b *background) follow(a *agent, asked agentproto.Command, call agentproto.ProcessCall) (*job, *follower, error) {
	if call.Op == agentproto.ProcessFollow {
		j, err := b.find(call.ID)
		if err != nil {
			return nil, nil, err
		}
		return j, j.output.join(), nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	j, err := b.add(a, asked, call)
	if err != nil {
		return nil, nil, err
	}
	f := j.output.join()
	spawn(func() { j.collect(&a.activity) })
	return j, f, nil
}

func (c *connection) serveInput(request ssh.NewChannel, call agentproto.ProcessCall) {
	j, err := c.agent.background.find(call.ID)
	if err == nil && call.Close && j.onTerminal {
		err = problem.New(problem.Conflict, "job %d has a terminal, whose input cannot be closed", call.ID).Next("send Ctrl-D, the byte 4")
	}
	if err != nil {
		refuse(request, err)
		return
	}
	c.serveInside(request, func(ctx context.Context, channel ssh.Channel) syscall.WaitStatus {
		err := streams.Copy(jobInput{ctx, j}, channel)
		if err == nil && call.Close && ctx.Err() == nil {
			j.stdin.Close()
		}
		return reported(channel, err)
	})
}

// A jobInput stops waiting for a job that does not read, once its own client has gone.
type jobInput struct {
	ctx context.Context
	job *job
}

func (in jobInput) Write(p []byte) (int, error) {
	j := in.job
	// Writers take turns, as they share the file's deadline.
	select {
	case j.typing <- struct{}{}:
		defer func() { <-j.typing }()
	case <-in.ctx.Done():
		return 0, in.ctx.Err()
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(in.ctx, func() {
		_ = j.stdin.SetWriteDeadline(time.Now()) // it fails on a closed file, and so does the write
		close(interrupted)
	})
	n, err := j.stdin.Write(p)
	if !stop() {
		<-interrupted
		_ = j.stdin.SetWriteDeadline(time.Time{})
	}
	if errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.EIO) {
		err = problem.New(problem.Conflict, "the input of job %d is closed", j.about.ID).Next("a command takes input only if it was started with its input open, and until that is closed")
	}
	return n, err
}

func (j *job) setSize(size *agentproto.TTY) error {
	if !j.onTerminal || size == nil {
		return problem.New(problem.Conflict, "job %d has no terminal", j.about.ID).Next("ask for one when you start it")
	}
	j.resize(agentproto.WindowChange{Cols: uint32(size.Cols), Rows: uint32(size.Rows)})
	return nil
}
