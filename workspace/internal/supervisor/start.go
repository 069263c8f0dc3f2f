package supervisor

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/workspace/internal/drivers"
)

const (
	runtimeLimit = 2 * time.Minute
	bootLimit    = 3 * time.Minute
	restoreLimit = 30 * time.Second
)

func (s *supervisor) start(ctx context.Context) error {
	restored, err := s.startMachine(ctx)
	if err != nil {
		return err
	}
	return s.runMachine(ctx, restored)
}

// runMachine lets the frozen guest go, and waits for its agent.
func (s *supervisor) runMachine(ctx context.Context, restored bool) (err error) {
	if err := s.startNetwork(ctx); err != nil {
		return err
	}
	if s.agent, err = s.newAgent(); err != nil {
		return err
	}
	if err := s.startGit(); err != nil {
		return err
	}
	if err := fault.At("start-loaded"); err != nil {
		return err
	}
	s.auditStart(restored)
	if err := os.WriteFile(s.Dir.Unclean(), nil, 0o600); err != nil {
		return err
	}
	if err := machine.ConsumeMemory(s.Dir.Machine()); err != nil {
		return err
	}
	s.beginMeter()
	if err := s.health.await(func() error { return s.machine.Run(ctx) }); err != nil {
		return err
	}
	_ = os.RemoveAll(s.Dir.Machine().SpentMemory()) // The next start tries again.

	limit, verb := bootLimit, "booted"
	if restored {
		limit, verb = restoreLimit, "was restored"
	}
	_, err = s.agent.connect(ctx, limit)
	switch {
	case err == nil:
		s.log.Info("the guest "+verb, "runtime", s.Runtime.Version)
		if !restored {
			s.afterBoot(ctx)
		}
		return nil
	case restored && !s.Fresh && problem.Is(err, problem.Timeout):
		// Its processes are someone's work, and its own firewall may be the cause.
		progress.Notice(ctx, "%s is running, but its agent does not answer, so it takes no commands; `sbx stop %[1]s` and `sbx start %[1]s` boot it afresh", s.Name)
		return nil
	}
	return fmt.Errorf("the guest %s, and then %w", verb, err)
}

// startMachine restores the saved memory if it can, and otherwise boots and says why.
func (s *supervisor) startMachine(ctx context.Context) (restored bool, err error) {
	dir := s.Dir.Machine()
	if s.record, err = machine.Read(dir); err != nil {
		return false, err
	}
	d, err := drivers.New(s.Home, s.Cache).Lookup(s.record.Driver)
	if err != nil {
		return false, err
	}
	if machine.HasMemory(dir) {
		err := s.restore(ctx, d)
		if !errors.Is(err, driver.ErrMemoryUnusable) {
			return true, err
		}
		progress.Notice(ctx, "%s boots from its disk, with its files but not its processes, because %v", s.Name, err)
	} else if machine.Crashed(s.Dir) {
		progress.Notice(ctx, "%s crashed or was powered off, so it boots from its disk, with its synced files but not its processes", s.Name)
	}
	if _, s.key, err = ed25519.GenerateKey(nil); err != nil {
		return false, err
	}
	return false, s.startRuntime(ctx, d, "")
}

func (s *supervisor) restore(ctx context.Context, d driver.Driver) error {
	dir := s.Dir.Machine().Memory()
	saved, err := machine.ReadMemory(dir)
	switch {
	case errors.Is(err, durable.ErrNewer):
		return err // a newer sbx saved it, and can still restore it
	case err != nil:
		return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
	case len(saved.AgentSeed) != ed25519.SeedSize:
		return fmt.Errorf("%w: its record has no key", driver.ErrMemoryUnusable)
	case saved.Runtime.Fingerprint != s.Runtime.Fingerprint:
		return fmt.Errorf("%w: it was saved on %q, and this is %q", driver.ErrMemoryUnusable, saved.Runtime.Fingerprint, s.Runtime.Fingerprint)
	}
	s.key = ed25519.NewKeyFromSeed(saved.AgentSeed)
	depth := machine.Guest
	if !s.CapturedAfter.IsZero() && saved.SavedAt.After(s.CapturedAfter) {
		depth = machine.Sizes
	}
	// The runtime starts meanwhile, but leaves the guest frozen.
	starting, abandon := context.WithCancel(ctx)
	defer abandon()
	checked := make(chan error, 1)
	go func() {
		err := saved.Check(ctx, dir, depth)
		if checked <- err; err != nil {
			abandon()
		}
	}()
	startErr := s.startRuntime(starting, d, dir)
	if err = <-checked; err == nil && startErr != nil {
		// The program that the memory brings along has not been read, and may be why.
		if found := saved.Check(ctx, dir, machine.Everything); errors.Is(found, filesum.ErrDamaged) {
			err = found
		}
	}
	if err == nil {
		return startErr
	}
	if startErr == nil {
		s.machine.Kill()
		s.machine = nil
		s.health.started(0)
	}
	if errors.Is(err, filesum.ErrDamaged) {
		return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
	}
	return err
}

func (s *supervisor) startRuntime(ctx context.Context, d driver.Driver, memory string) error {
	if err := machine.Tidy(s.Dir); err != nil {
		return err
	}
	if err := os.Mkdir(s.Dir.Run(), 0o700); err != nil {
		return err
	}
	var volumes []int64
	for _, v := range s.record.Volumes {
		volumes = append(volumes, v.Bytes)
	}
	spec := driver.Spec{
		Shape: s.record.Shape, Volumes: volumes, Disk: s.Dir.Machine().Disk(), Memory: memory, Run: s.Dir.Run(),
		AgentKey: s.key.Public().(ed25519.PublicKey), Console: s.console, Lock: s.lock,
	}
	// A disk may be of any size, so this has no time limit.
	if p, ok := d.(interface {
		Prepare(context.Context, driver.Spec) error
	}); ok {
		if err := p.Prepare(ctx, spec); err != nil {
			return err
		}
	}
	ctx, cancel := timeouts.Within(ctx, runtimeLimit)
	defer cancel()
	m, err := d.Start(ctx, spec)
	if errors.Is(err, context.DeadlineExceeded) {
		return problem.New(problem.Timeout, "%s did not start within %s", s.Runtime.Version, timeouts.Scale(runtimeLimit))
	}
	if err != nil {
		return err
	}
	s.machine = m
	s.weigher, _ = d.(driver.Weigher)
	s.noteSaved(memory, 0)
	if process, ok := m.(interface{ PID() int }); ok {
		s.health.started(host.Process(process.PID()))
	}
	return nil
}
