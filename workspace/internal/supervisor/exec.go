package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

const (
	// startLimit is generous because a guest under heavy load is slow to fork.
	startLimit = time.Minute
	// startSlack is how much longer than its own time-out a command may take to start.
	startSlack = 5 * time.Second
	// killGrace is how long a command that timed out has between TERM and KILL.
	killGrace    = 2 * time.Second
	timedOutCode = 124
)

// exec runs one command for a client that speaks [sessionproto.Frames].
func (s *supervisor) exec(client io.ReadWriter, req api.ExecRequest) {
	frames := sessionproto.NewFrames(client)
	ended := func(int, error) {}
	// A job's output is polled, which in hours would push all else out of the log.
	if !agentproto.OnlyLooks(req.Argv) {
		ended = s.Audit.Command(req.User, req.Argv)
	}
	exit, err := s.run(frames, req)
	if err != nil && s.ending.Err() != nil {
		err = context.Cause(s.ending)
	}
	ended(exit.Code, err)
	// Nothing is left to do for a client that has gone.
	if err != nil {
		_ = frames.WriteJSON(sessionproto.Failed, sessionproto.Error(err))
	} else {
		_ = frames.WriteJSON(sessionproto.Exit, exit)
	}
}

func (s *supervisor) run(frames *sessionproto.Frames, req api.ExecRequest) (api.Exit, error) {
	process, err := s.startCommand(req)
	if err != nil {
		return api.Exit{}, err
	}
	defer process.Close()
	go relayInput(frames, process)

	type result struct {
		code int
		err  error
	}
	finished := make(chan result, 1)
	var clientGone atomic.Bool
	go func() {
		var outputs sync.WaitGroup
		for kind, r := range map[sessionproto.Kind]io.Reader{sessionproto.Stdout: process.Stdout, sessionproto.Stderr: process.Stderr} {
			outputs.Go(func() {
				if frames.Copy(kind, r, nil) != nil && !clientGone.Swap(true) {
					process.Close()
				}
			})
		}
		outputs.Wait()
		code, err := process.Wait()
		finished <- result{code, err}
	}()

	var timeout <-chan time.Time
	if req.TimeoutMS > 0 {
		timeout = time.After(time.Duration(req.TimeoutMS) * time.Millisecond)
	}
	select {
	case r := <-finished:
		if r.err != nil {
			r.err = problem.New(problem.Unavailable, "the connection to %s was lost: %w", s.Name, r.err).Next("`sbx logs %s` may say why", s.Name)
		}
		return api.Exit{Code: r.code}, r.err
	case <-s.ending.Done():
		return api.Exit{}, context.Cause(s.ending)
	case <-timeout:
	}
	// Signals are sent aside, so that the time-out holds for a guest that has stopped answering.
	for _, signal := range []string{"TERM", "KILL"} {
		go process.Signal(signal) //nolint:errcheck // it may have ended just now
		select {
		case <-finished:
			return api.Exit{Code: timedOutCode, TimedOut: true}, nil
		case <-time.After(timeouts.Scale(killGrace)):
		}
	}
	return api.Exit{Code: timedOutCode, TimedOut: true}, nil
}

func (s *supervisor) startCommand(req api.ExecRequest) (*agentclient.Process, error) {
	command := agentproto.Command{Argv: req.Argv, User: req.User, Workdir: req.Workdir, Env: envvar.List(req.Env), Service: req.Service}
	if req.TTY != nil {
		command.TTY = &agentproto.TTY{Term: req.TTY.Term, Cols: req.TTY.Cols, Rows: req.TTY.Rows}
	}
	limit := startLimit
	if req.TimeoutMS > 0 {
		limit = min(limit, time.Duration(req.TimeoutMS)*time.Millisecond+startSlack)
	}
	ctx, cancel := s.whileStarting(limit)
	defer cancel()
	client, err := s.agent.connect(ctx, answerLimit)
	var process *agentclient.Process
	if err == nil {
		process, err = client.Start(ctx, command)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return process, s.explainSilence(err)
}

// explainSilence puts the likely cause in place of a time-out of the agent.
func (s *supervisor) explainSilence(err error) error {
	if !problem.Is(err, problem.Timeout) && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err := s.checkHealth(); err != nil {
		return err
	}
	if free, err := host.FreeDisk(string(s.Dir)); err == nil && free < captureRoom {
		return problem.New(problem.NoRoom, "%s is waiting for room on the host's disk", s.Name).Next("free some space, and it goes on by itself")
	}
	return problem.New(problem.Timeout, "the agent of %s does not answer; its firewall or its load may be the cause", s.Name).
		Next("`sbx stop %[1]s` and `sbx start %[1]s` boot it afresh", s.Name)
}

// relayInput passes on what the client sends. When the client goes, the command is hung up.
func relayInput(frames *sessionproto.Frames, process *agentclient.Process) {
	defer process.Close()
	// One more than the window, for the end of the input.
	input := make(chan []byte, sessionproto.Window+1)
	defer close(input)
	go func() {
		for data := range input {
			if data == nil {
				process.Stdin.Close()
				continue
			}
			_, _ = process.Stdin.Write(data) // a command need not read its input
			_ = frames.Write(sessionproto.Taken, nil)
		}
	}()
	for {
		kind, payload, err := frames.Read()
		if err != nil {
			return
		}
		// These fail only when the command is over, which its exit frame tells.
		switch kind {
		case sessionproto.Stdin:
			input <- append([]byte{}, payload...)
		case sessionproto.StdinEOF:
			input <- nil
		case sessionproto.Signal:
			_ = process.Signal(string(payload))
		case sessionproto.Resize:
			var size api.TTY
			if json.Unmarshal(payload, &size) == nil {
				_ = process.Resize(size.Cols, size.Rows)
			}
		}
	}
}
