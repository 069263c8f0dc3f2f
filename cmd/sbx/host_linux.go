package main

import (
	"bufio"
	"context"
	"errors"
	"os"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/doctor"
	"sbx/cmd/sbx/internal/tenant"
	"sbx/internal/base/problem"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
	"sbx/pkg/client"
	"sbx/pkg/driver/gvisor"
	"sbx/pkg/guest"
	"sbx/workspace"
)

// runAsSubprocess does not return if this process was started to be something other than the CLI.
func runAsSubprocess() {
	gvisor.Main()
	if len(os.Args) < 2 {
		return
	}
	switch os.Args[1] {
	case payload.Role:
		os.Exit(guest.Main(os.Args[2:]))
	case tenant.Role:
		os.Exit(tenant.Main(os.Args[2:]))
	case workspace.SupervisorRole:
		os.Exit(workspace.SupervisorMain())
	}
}

func canHost() error { return nil }

func runDaemon(ctx context.Context, onDemand bool) error {
	home, cache, err := findDirs()
	if err != nil {
		return err
	}
	if onDemand {
		daemon.DropInheritedFiles()
	}
	if err := daemon.Run(ctx, home, cache); !onDemand || !errors.Is(err, daemon.ErrRunning) {
		return err
	}
	return nil
}

// examineHere needs no daemon, so that it works when nothing else does.
func examineHere(ctx context.Context, state bool) (api.Diagnosis, error) {
	home, cache, err := findDirs()
	if err != nil {
		return api.Diagnosis{}, err
	}
	return doctor.Examine(ctx, home, cache, state)
}

// fixHost is `sbx doctor --fix`.
func (a *app) fixHost(ctx context.Context, c *client.Client) error {
	if a.remote() {
		return problem.New(problem.Invalid, "--fix changes the machine that it runs on, and the workspaces are on another").Next("run it there")
	}
	report, err := examineHere(ctx, false)
	if err != nil {
		return err
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	fixes, err := doctor.Fixes(report, program)
	if err == nil && len(fixes) == 0 {
		a.say("nothing here needs a command as root; `sbx doctor` lists any other remedies")
	}
	changed := false
	for i, answers := 0, bufio.NewReader(os.Stdin); err == nil && i < len(fixes); i++ {
		var ran bool
		ran, err = fixes[i].Offer(ctx, answers, os.Stderr)
		changed = changed || ran
	}
	if changed {
		// A profile holds only for a program that starts after it is loaded.
		return errors.Join(err, c.StopDaemon(ctx))
	}
	return err
}
