package supervisor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentclient"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
)

const (
	// syncLimit bounds a guest that answers and then never finishes writing.
	syncLimit = 2 * time.Minute

	// captureRoom is the least free space worth starting a capture with. With
	// less, even the sync before it could stall the guest.
	captureRoom = 32 * units.MiB
)

// operate runs op with the machine to itself, and passes the result to report.
func (s *supervisor) operate(ctx context.Context, op func(context.Context) error, report func(error)) {
	select {
	case s.machineLock <- struct{}{}:
	case <-ctx.Done():
		return
	}
	// When both were ready the lock may have won, though the caller has been told that nothing happened.
	if ctx.Err() != nil {
		report(context.Cause(ctx))
	} else {
		report(op(ctx))
	}
	select {
	case <-s.machine.Done():
		close(s.ended)
	default:
		<-s.machineLock
	}
}

// settle has the agent do something slow, if it answers at all. A guest can
// cut its agent off, and must not be able to hold an operation up that way.
func (s *supervisor) settle(ctx context.Context, do func(*agentclient.Client, context.Context) error) error {
	client, err := s.agent.setClock(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := timeouts.Within(ctx, syncLimit)
	defer cancel()
	return do(client, ctx)
}

// sync passes over a guest that is still starting, which has written nothing of a user's.
func (s *supervisor) sync(ctx context.Context) error {
	if !s.started.Load() {
		return nil
	}
	return s.settle(ctx, (*agentclient.Client).Sync)
}

// prepareCapture syncs the guest, so that the disk of the capture stands alone.
// It reports whether the agent answers.
func (s *supervisor) prepareCapture(ctx context.Context) (answers bool, err error) {
	if err := s.checkCaptureRoom(); err != nil {
		return false, err
	}
	err = s.settle(ctx, (*agentclient.Client).Sync)
	// The sync itself may have filled the disk.
	if err := s.checkCaptureRoom(); err != nil {
		return false, err
	}
	if err != nil && ctx.Err() == nil {
		progress.Notice(ctx, "the agent of %s did not sync its disk, so its latest writes survive a resume but not a boot from disk", s.Name)
	}
	return err == nil, cmp.Or(ctx.Err(), fault.At("capture-prepared"))
}

func (s *supervisor) checkCaptureRoom() error {
	if free, err := host.FreeDisk(string(s.Dir)); err == nil && free < captureRoom {
		return problem.New(problem.NoRoom, "the host's disk has only %s free; %s is still running", units.FormatSize(free), s.Name).
			Next("free some space; `sbx df` shows what sbx holds")
	}
	return nil
}

func (s *supervisor) describeMemory(dir string) error {
	return machine.Memory{Runtime: s.Runtime, AgentSeed: s.key.Seed(), SavedAt: time.Now().UTC()}.Write(dir)
}

// lendLock lets sessions begin during an operation after which the guest goes on, until done.
func (s *supervisor) lendLock() (done func()) {
	s.lendings.Add(1)
	over, lock := make(chan struct{}), make(chan struct{})
	go func() {
		for {
			select {
			case s.lentLock <- lock:
				lock <- struct{}{} // until the session lets go
			case <-over:
				return
			}
		}
	}()
	return func() {
		over <- struct{}{}
		s.lendings.Add(1)
	}
}

// whileStarting gives a session's start a context whose cause is a time-out once limit has passed.
// A capture may freeze the guest for longer than that, so the limit begins anew after one.
func (s *supervisor) whileStarting(limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(s.ending)
	seen := s.lendings.Load()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(timeouts.Scale(limit)):
			}
			now := s.lendings.Load()
			if now == seen && now%2 == 0 || s.checkHealth() != nil {
				cancel(context.DeadlineExceeded)
			}
			seen = now
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (s *supervisor) snapshot(ctx context.Context, dst layout.Machine, diskOnly bool) error {
	defer s.lendLock()()
	answers, err := s.prepareCapture(ctx)
	if err != nil {
		return err
	}
	if err := os.Mkdir(string(dst), 0o700); err != nil {
		return err
	}
	err = s.health.await(func() error {
		if m, can := s.machine.(driver.DiskSnapshotter); can && diskOnly {
			if err := m.SnapshotDisk(ctx, dst.Disk()); !errors.Is(err, errors.ErrUnsupported) {
				return err
			}
		}
		return s.machine.Snapshot(ctx, dst.Disk(), dst.Memory())
	})
	if answers {
		// The guest's clock stood still while it was frozen.
		_, _ = s.agent.setClock(s.ending)
	}
	if err == nil {
		err = fault.At("snapshot-captured")
	}
	if err != nil {
		return err
	}
	if machine.HasMemory(dst) {
		if err := s.describeMemory(dst.Memory()); err != nil {
			return err
		}
		s.noteSaved(dst.Memory(), s.health.process().Memory())
	}
	s.log.Info("captured")
	return s.record.Write(dst)
}

func (s *supervisor) pause(ctx context.Context) error {
	s.lastGitScan(ctx)
	answers, err := s.prepareCapture(ctx)
	if err != nil {
		return err
	}
	dir := s.Dir.Machine()
	if err = s.health.await(func() error { return s.machine.Suspend(ctx, dir.NextMemory()) }); err == nil {
		if err = s.publishMemory(dir); err == nil {
			s.finish("paused")
			return fault.At("pause-published")
		}
		// The rename may have happened. The guest must not run with its memory published.
		if machine.HasMemory(dir) {
			s.finish("paused")
			return err
		}
		err = errors.Join(err, s.health.await(func() error { return s.machine.Run(s.ending) }))
	}
	if answers {
		_, _ = s.agent.setClock(s.ending)
	}
	return errors.Join(err, os.RemoveAll(dir.NextMemory()))
}

func (s *supervisor) publishMemory(dir layout.Machine) error {
	if err := errors.Join(s.describeMemory(dir.NextMemory()), fault.At("pause-captured")); err != nil {
		return err
	}
	return durable.Rename(dir.NextMemory(), dir.Memory())
}

func (s *supervisor) stop(ctx context.Context) error {
	// Once processes have been told to end there is no way back, so Ctrl-C does not apply.
	ctx = context.WithoutCancel(ctx)
	s.lastGitScan(ctx)
	if err := s.settle(ctx, (*agentclient.Client).Shutdown); err != nil {
		progress.Notice(ctx, "the agent of %s did not shut it down, so it was powered off; writes that it had not synced are lost", s.Name)
	} else if m, ok := s.machine.(driver.Halter); ok {
		ctx, cancel := timeouts.Within(ctx, syncLimit)
		defer cancel()
		if err := m.Halt(ctx); err != nil {
			s.log.Warn("the latest writes are synced, but have no checksums", "error", err)
		}
	}
	s.finish("stopped")
	return nil
}

func (s *supervisor) pauseOrStop(ctx context.Context) error {
	err := s.pause(ctx)
	if err == nil || s.ending.Err() != nil {
		return nil
	}
	s.log.Error("could not pause", "error", err)
	return s.stop(ctx)
}

// finish ends a machine whose state is safe.
func (s *supervisor) finish(how string) {
	s.announce(problem.New(problem.Conflict, "%s was %s", s.Name, how).Next("%s", s.howToWake()))
	s.machine.Kill()
	_ = os.Remove(s.Dir.Unclean()) // at worst, a needless notice at the next boot
	s.log.Info(how)
	s.auditEnd(how)
}
