package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/allowance"
	"sbx/workspace/internal/supervisorapi"
)

// power starts, pauses and stops guests, and opens sessions into them.
type power struct {
	*stateDir
	git *gitAccess
}

// Pause saves a running workspace's memory and ends its processes on the host.
func (p *power) Pause(ctx context.Context, name string) (api.Workspace, error) {
	return p.change(ctx, name, func(ctx context.Context, w *workspace) error {
		err := p.pause(ctx, w)
		if err == nil && !w.hasMemory() {
			progress.Notice(ctx, "%s is stopped, so it has no memory to save", name)
		}
		return err
	})
}

// SyncAll has every running workspace put its writes on stable storage, all at once.
func (p *power) SyncAll(ctx context.Context) error {
	all, err := p.names()
	failures := make([]error, len(all))
	var syncing sync.WaitGroup
	for i, name := range all {
		syncing.Go(func() {
			if err := p.supervisors.Sync(ctx, p.home.Workspace(name)); err != nil && !errors.Is(err, supervisorapi.ErrGone) {
				failures[i] = fmt.Errorf("sync %s: %w", name, err)
			}
		})
	}
	syncing.Wait()
	return errors.Join(append(failures, err)...)
}

// Stop shuts a workspace down, keeping its disk alone.
func (p *power) Stop(ctx context.Context, name string) (api.Workspace, error) {
	return p.change(ctx, name, p.stop)
}

// wake asks the supervisor rather than trust the state: it may still be
// finishing a pause that an earlier daemon began.
func (p *power) wake(ctx context.Context, w *workspace) error {
	if err := p.supervisors.Ready(ctx, w.dir); !errors.Is(err, supervisorapi.ErrGone) {
		return err
	}
	if err := w.refuseHeld(); err != nil {
		return err
	}
	err := p.startAsleep(ctx, w)
	if err != nil && problem.From(err).Hint == "" {
		return problem.New(problem.From(err).Code, "start %s: %w", w.name, err).Next("read its log: sbx logs %s", w.name)
	}
	return err
}

// startAsleep starts a workspace that is paused or stopped.
func (p *power) startAsleep(ctx context.Context, w *workspace) error {
	if err := p.recall(ctx, w); err != nil {
		return err
	}
	if !w.record.NeverWoken {
		return p.startSupervisor(ctx, w, false)
	}
	// The mark goes first. A start outlives a Ctrl-C and the daemon, and
	// with the mark left on, a later one could give up the user's processes.
	w.record.NeverWoken = false
	if err := w.record.write(w.dir); err != nil {
		return err
	}
	err := p.startSupervisor(ctx, w, true)
	if err == nil {
		return nil
	}
	if running, lockErr := supervisorapi.Running(w.dir); lockErr == nil && !running && machine.HasMemory(w.dir.Machine()) {
		w.record.NeverWoken = true
		_ = w.record.write(w.dir) // without it, a fork whose agent is cut off runs under its parent's name
	}
	return err
}

func (p *power) startSupervisor(ctx context.Context, w *workspace, fresh bool) error {
	choice, err := p.drivers.Choose(ctx, w.machine.Driver)
	if err != nil {
		return err
	}
	if err := p.attachVolumes(ctx, w); err != nil {
		return err
	}
	if err := p.reshape(ctx, w); err != nil {
		return err
	}
	// Every way to wake or boot a workspace leads here. From the launch on, its lock shows that it runs.
	release, err := p.claim(ctx, "starting "+w.name, w.holder(), w.resources(true))
	if err != nil {
		return err
	}
	defer release()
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
	cfg := p.supervisorConfig(w, choice.Runtime, fresh)
	cfg.Meter = new(w.subject())
	p.meter.touch("") // Its base may be new.
	if cfg.Git, err = p.git.gitConfig(ctx, w, fresh); err != nil {
		return err
	}
	// The alarm waits for the workspace's lock. A start goes on even if its launch is canceled.
	settings, _ := timers.Read(w.dir)
	p.remindOfCheckpoints(w.name, settings)
	p.remindOfOffload(w.name, settings)
	if w.spare != nil {
		return w.spare.Assign(ctx, cfg)
	}
	return p.supervisors.Launch(ctx, cfg)
}

func (p *power) supervisorConfig(w *workspace, runtime driver.Runtime, fresh bool) supervisorapi.Config {
	return supervisorapi.Config{
		Home: p.home, Cache: p.cache, Dir: w.dir, Runtime: runtime,
		Name: w.name, MachineID: w.record.ID, Env: envvar.List(w.record.Env), Fresh: fresh, CapturedAfter: w.forkBegan,
		Containment: p.containmentOf(w),
	}
}

// pause leaves a workspace that is not running as it is.
func (p *power) pause(ctx context.Context, w *workspace) error {
	return p.pauseBy(ctx, w, p.supervisors.Pause)
}

func (p *power) pauseBy(ctx context.Context, w *workspace, ask func(context.Context, layout.Workspace) error) error {
	err := ask(ctx, w.dir)
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, supervisorapi.ErrGone):
		return fmt.Errorf("pause %s: %w", w.name, err)
	case w.state == api.Running && !machine.HasMemory(w.dir.Machine()) && machine.Crashed(w.dir):
		return crashedDuring("paused", w.name)
	}
	return nil
}

func crashedDuring(operation, name string) error {
	return problem.New(problem.Unavailable, "%s crashed while it was being %s", name, operation).
		Next("`sbx start %s` boots it from its disk, with its synced files", name)
}

func (p *power) stop(ctx context.Context, w *workspace) error {
	// A store that is away for a moment is no reason to give its processes up.
	if w.hasMemory() {
		if err := p.recall(ctx, w); err != nil {
			return err
		}
	}
	err := p.supervisors.Stop(ctx, w.dir)
	if errors.Is(err, supervisorapi.ErrGone) && w.hasMemory() {
		// Its processes get to finish their writes, as they would in a running workspace.
		if err = p.startAsleep(allowance.Exempt(ctx), w); err == nil {
			err = p.supervisors.Stop(ctx, w.dir)
		} else if ctx.Err() == nil {
			progress.Notice(ctx, "%s could not be woken to shut down (%v), so its disk stays as it was at the pause", w.name, err)
			// A start that hung is still there.
			if err := p.supervisors.Kill(ctx, w.dir); err != nil {
				return err
			}
			return machine.DropMemory(w.dir)
		}
	}
	switch {
	case errors.Is(err, supervisorapi.ErrStuck):
		progress.Notice(ctx, "%s was killed, because %v; writes that it had not synced are lost", w.name, err)
		return p.supervisors.Kill(ctx, w.dir)
	case errors.Is(err, supervisorapi.ErrGone):
		return nil
	}
	return err
}

// capture makes dst a copy of a workspace's machine, in whatever state that is.
func (p *power) capture(ctx context.Context, w *workspace, dst layout.Machine) error {
	return p.captureBy(ctx, w, dst, p.supervisors.Snapshot)
}

// captureDisk is capture without the memory.
func (p *power) captureDisk(ctx context.Context, w *workspace, dst layout.Machine) error {
	if err := p.captureBy(ctx, w, dst, p.supervisors.SnapshotDisk); err != nil || !machine.HasMemory(dst) {
		return err
	}
	return errors.Join(os.RemoveAll(dst.Memory()), durable.Sync(string(dst)))
}

func (p *power) captureBy(ctx context.Context, w *workspace, dst layout.Machine, running func(context.Context, layout.Workspace, layout.Machine) error) error {
	if err := p.recall(ctx, w); err != nil {
		return err
	}
	progress.Step(ctx, "Capturing %s", w.name)
	err := running(ctx, w.dir, dst)
	if errors.Is(err, supervisorapi.ErrGone) {
		if _, statErr := os.Lstat(string(dst)); statErr == nil || w.state == api.Running && machine.Crashed(w.dir) {
			return crashedDuring("captured", w.name)
		}
		if err = p.attachVolumes(ctx, w); err == nil {
			err = p.machines.Clone(ctx, w.dir.Machine(), dst)
		}
	}
	if err != nil {
		return fmt.Errorf("capture %s: %w", w.name, err)
	}
	return nil
}
