package supervisor

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/hook"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// startGrace is how long the commands of a start are waited for. What runs
	// longer is taken for a service, and left running.
	startGrace = 5 * time.Second

	// maxShown bounds the output that one request passes on. The log takes the rest.
	maxShown = 2 * units.MiB
)

func (s *supervisor) serveHooks(c *supervisorapi.Channel, req *supervisorapi.HookRequest) error {
	defer s.usage.enter()()
	var shown atomic.Int64
	ctx := progress.With(c.WhileOpen(s.ending), func(e progress.Event) {
		size := int64(len(e.Output))
		if total := shown.Add(size); size > 0 && total > maxShown {
			if total-size > maxShown {
				return
			}
			e = progress.Event{Notice: "further output is not shown; `sbx logs " + s.Name + "` has the latest"}
		}
		_ = c.Send(supervisorapi.Reply{Progress: &e}) // the log has it
	})
	if req.SetUp != nil {
		s.admit()
		return s.runSequence(ctx, *req.SetUp, s.shellEnv(ctx, req.SetUp.ShellFlags))
	}
	if req.Now != nil {
		s.admit()
		s.startAll(ctx, req.Now)
		return nil
	}
	s.machineLock <- struct{}{}
	s.record.OnStart = append(s.record.OnStart, req.OnStart...)
	err := s.record.Write(s.Dir.Machine())
	<-s.machineLock
	for _, sequence := range req.OnStart {
		if err == nil {
			err = s.startSequence(ctx, sequence)
		}
	}
	return err
}

// afterBoot brings the guest's services back. A failure does not fail the
// start, because one must get into a workspace to mend it.
func (s *supervisor) afterBoot(ctx context.Context) {
	s.startServicesAfterBoot(ctx)
	s.startAll(ctx, s.record.OnStart)
}

func (s *supervisor) startAll(ctx context.Context, sequences []hook.Sequence) {
	for _, sequence := range sequences {
		if err := s.startSequence(ctx, sequence); err != nil {
			s.noteFailure(ctx, err)
		}
	}
}

func (s *supervisor) noteFailure(ctx context.Context, err error) {
	progress.Notice(ctx, "%s; `sbx logs %s` has its output", hook.Summary(err), s.Name)
}

// startSequence waits for a sequence for a while, and then leaves it running.
func (s *supervisor) startSequence(ctx context.Context, sequence hook.Sequence) error {
	env := s.shellEnv(ctx, sequence.ShellFlags)
	var running atomic.Value
	running.Store("")
	// It outlives the request, and the agent lets it outlive a pause or a fork.
	detached := progress.With(context.WithoutCancel(ctx), func(e progress.Event) {
		if name, ok := strings.CutPrefix(e.Step, runningStep); ok {
			running.Store(name)
		}
		progress.Report(ctx, e)
	})
	done := make(chan error, 1)
	go func() { done <- s.runSequence(detached, sequence, env) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(timeouts.Scale(startGrace)):
		progress.Notice(ctx, "%s goes on in the background; `sbx logs %s` has its output", running.Load(), s.Name)
		return nil
	}
}

const runningStep = "Running "

// runSequence gives env to the hooks that run as the workspace's own user.
func (s *supervisor) runSequence(ctx context.Context, sequence hook.Sequence, env []string) error {
	for _, h := range sequence.Hooks {
		progress.Step(ctx, "%s%s", runningStep, h.Name)
		s.log.Info("running a hook", "name", h.Name)
		command := agentproto.Command{User: h.User}
		if h.User == "" {
			command.Env = env
		}
		err := h.Run(ctx, s.audited(h.Name, command), func(lines string) {
			_, _ = io.WriteString(s.console, lines)
			progress.Report(ctx, progress.Event{Output: lines})
		})
		if err == nil {
			continue
		}
		if s.ending.Err() != nil {
			return context.Cause(s.ending)
		}
		s.log.Error(hook.Summary(err))
		if !h.Optional {
			return err
		}
		s.noteFailure(ctx, err)
	}
	return nil
}

// audited is runner, with each program in the audit log under its hook's name.
// The arguments may hold the values of the host's variables.
func (s *supervisor) audited(name string, command agentproto.Command) hook.Runner {
	return func(ctx context.Context, argv []string, output io.Writer) (int, error) {
		ended := s.Audit.Command(command.User, []string{name})
		code, err := s.runner(command)(ctx, argv, output)
		ended(code, err)
		return code, err
	}
}

// runner runs programs as command says. They get no input.
func (s *supervisor) runner(command agentproto.Command) hook.Runner {
	return func(ctx context.Context, argv []string, output io.Writer) (int, error) {
		command := command
		command.Argv = slices.Clone(argv)
		starting, cancel := timeouts.Within(ctx, startLimit)
		defer cancel()
		client, err := s.agent.connect(starting, answerLimit)
		if err != nil {
			return 0, err
		}
		process, err := client.Start(starting, command)
		if err != nil {
			return 0, err
		}
		defer process.Close()
		defer context.AfterFunc(ctx, func() { process.Close() })()
		_ = process.Stdin.Close() // Wait tells of a lost connection
		var copies sync.WaitGroup
		for _, stream := range []io.Reader{process.Stdout, process.Stderr} {
			copies.Go(func() { _, _ = io.Copy(output, stream) })
		}
		copies.Wait()
		return process.Wait()
	}
}
