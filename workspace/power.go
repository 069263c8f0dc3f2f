package workspace

import (
	"context"
	"errors"
	"fmt"

	"sbx/internal/envvar"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

// Start makes a workspace run: from its saved memory if it is paused, and from its disk if it is stopped.
func (m *Manager) Start(ctx context.Context, name string) (api.Workspace, error) {
	return m.change(ctx, name, m.resume)
}

// Pause saves a running workspace's memory and ends its processes on the host.
func (m *Manager) Pause(ctx context.Context, name string) (api.Workspace, error) {
	return m.change(ctx, name, func(ctx context.Context, w *observed) error {
		err := m.pause(ctx, w)
		if err == nil && !machine.HasMemory(w.dir.Machine()) {
			progress.Notice(ctx, "%s is stopped, so it has no memory to save", name)
		}
		return err
	})
}

// Stop shuts a workspace down, keeping its disk alone.
func (m *Manager) Stop(ctx context.Context, name string) (api.Workspace, error) {
	return m.change(ctx, name, m.stop)
}

func (m *Manager) change(ctx context.Context, name string, operate func(context.Context, *observed) error) (info api.Workspace, err error) {
	err = m.with(ctx, name, func(ctx context.Context, w *observed) error {
		if err := operate(ctx, w); err != nil {
			return err
		}
		info, err = m.Get(name)
		return err
	})
	return info, err
}

// wake asks the supervisor rather than trust the state: it may still be
// finishing a pause that an earlier daemon began.
func (m *Manager) wake(ctx context.Context, w *observed) error {
	if err := supervisor.Ready(ctx, w.dir); !errors.Is(err, supervisor.ErrGone) {
		return err
	}
	if err := w.refuseHeld(); err != nil {
		return err
	}
	err := m.launch(ctx, w, false)
	if err != nil && problem.From(err).Hint == "" {
		return problem.New(problem.From(err).Code, "start %s: %w", w.name, err).Next("read its log: sbx logs %s", w.name)
	}
	return err
}

func (m *Manager) launch(ctx context.Context, w *observed, fresh bool) error {
	choice, err := m.drivers.Choose(ctx, w.machine.Driver)
	if err != nil {
		return err
	}
	if err := m.prepareLaunch(ctx, w); err != nil {
		return err
	}
	if now := choice.Runtime.Isolation; now != w.machine.Isolation {
		progress.Notice(ctx, "the isolation of %s is now %s; it was %s", w.name, now, w.machine.Isolation)
		w.machine.Isolation = now
		if err := w.machine.Write(w.dir.Machine()); err != nil {
			return err
		}
	}
	if !machine.HasMemory(w.dir.Machine()) {
		progress.Step(ctx, "Booting %s", w.name)
	}
	cfg := m.supervisorConfig(w, choice.Runtime, fresh)
	if cfg.Git, err = m.gitConfig(ctx, w, fresh); err != nil {
		return err
	}
	return supervisor.Launch(ctx, cfg)
}

func (m *Manager) supervisorConfig(w *observed, runtime driver.Runtime, fresh bool) supervisor.Config {
	return supervisor.Config{
		Home: m.home, Cache: m.cache, Dir: w.dir, Runtime: runtime,
		Name: w.name, MachineID: w.record.ID, Env: envvar.List(w.record.Env), Fresh: fresh,
		Containment: m.containment(w),
	}
}

// pause leaves a workspace that is not running as it is.
func (m *Manager) pause(ctx context.Context, w *observed) error {
	err := supervisor.Pause(ctx, w.dir)
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, supervisor.ErrGone):
		return fmt.Errorf("pause %s: %w", w.name, err)
	case w.state == api.Running && !machine.HasMemory(w.dir.Machine()) && supervisor.Crashed(w.dir):
		return crashedDuring("paused", w.name)
	}
	return nil
}

func crashedDuring(operation, name string) error {
	return problem.New(problem.Unavailable, "%s crashed while it was being %s", name, operation).
		Next("`sbx start %s` boots it from its disk, with its synced files", name)
}

func (m *Manager) stop(ctx context.Context, w *observed) error {
	err := supervisor.Stop(ctx, w.dir)
	if errors.Is(err, supervisor.ErrGone) && machine.HasMemory(w.dir.Machine()) {
		// Its processes get to finish their writes, as they would in a running workspace.
		if err = m.launch(ctx, w, false); err == nil {
			err = supervisor.Stop(ctx, w.dir)
		} else if ctx.Err() == nil {
			progress.Notice(ctx, "%s could not be woken to shut down (%v), so its disk stays as it was at the pause", w.name, err)
			return supervisor.DropMemory(w.dir)
		}
	}
	switch {
	case errors.Is(err, supervisor.ErrStuck):
		progress.Notice(ctx, "the supervisor of %s did not answer and was killed; writes that the guest had not synced are lost", w.name)
		return supervisor.Kill(ctx, w.dir)
	case errors.Is(err, supervisor.ErrGone):
		return nil
	}
	return err
}
