package main

import (
	"context"
	"errors"
	"os"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/doctor"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
	"sbx/pkg/driver/firecracker"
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
	case firecracker.Role:
		os.Exit(firecracker.Main(os.Args[2:]))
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
