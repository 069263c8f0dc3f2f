package warm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/logfile"
	"sbx/workspace/internal/supervisorapi"
)

// boot leaves a paused machine in dir. No workspace's command, environment or file has been in it.
func (c *Cache) boot(ctx context.Context, base Base, dir layout.Workspace) error {
	m := dir.Machine()
	if err := os.Mkdir(string(m), 0o700); err != nil {
		return err
	}
	if err := base.Driver.NewDisk(ctx, m.Disk(), base.Image, base.Shape); err != nil {
		return err
	}
	record := machine.Record{
		Driver: base.Driver.Name, Isolation: base.Driver.Runtime.Isolation,
		Shape: base.Shape, Template: base.Template, Config: base.Image.Config,
	}
	if err := record.Write(m); err != nil {
		return err
	}
	progress.Step(ctx, "Booting the %s template; later workspaces of this size skip this", base.Template)
	err := c.supervisors.Launch(ctx, supervisorapi.Config{
		Home: c.home, Cache: c.shared, Dir: dir, Runtime: base.Driver.Runtime,
		Name: Hostname, MachineID: MachineID, Fresh: true,
	})
	if err == nil {
		err = fault.At("base-booted")
	}
	if err == nil {
		err = c.getReady(ctx, base, dir)
	}
	if err == nil {
		err = c.supervisors.Pause(ctx, dir)
	}
	if err != nil {
		return KeepLog(ctx, c.home, dir, fmt.Errorf("boot the %s template: %w", base.Template, err))
	}
	return keepStart(base, m)
}

// KeepLog saves the log of a guest that is about to be deleted for failing to
// start, and points to it from cause, unless that already names a next step.
func KeepLog(ctx context.Context, home layout.Home, dir layout.Workspace, cause error) error {
	p := problem.From(cause)
	if ctx.Err() != nil || p.Hint != "" && p.Code != problem.Internal {
		return cause
	}
	var log bytes.Buffer
	err := errors.Join(logfile.Copy(&log, dir.SupervisorLog()), logfile.Copy(&log, dir.ConsoleLog()))
	if err != nil || durable.WriteFile(home.FailedLog(), log.Bytes(), 0o600) != nil {
		return cause
	}
	return noStart{p.Next("read its log: %s", home.FailedLog())}
}

// ErrNoStart is in the error of a guest that failed to start for no known reason.
var ErrNoStart = errors.New("the guest did not start")

type noStart struct{ error }

func (e noStart) Unwrap() []error { return []error{e.error, ErrNoStart} }

// TryBoot boots a base afresh, and throws it away.
func (c *Cache) TryBoot(ctx context.Context, base Base) error {
	scratch, release, err := c.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	return c.boot(ctx, base, layout.Workspace(scratch))
}
