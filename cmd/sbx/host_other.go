//go:build !linux

package main

import (
	"context"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func runAsSubprocess() {}

func canHost() error {
	return problem.New(problem.Unavailable, "workspaces run on Linux, and this sbx is only a client").
		Next("name a Linux machine that has sbx: export SBX_HOST=ssh://USER@HOST")
}

func runDaemon(context.Context, bool) error { return canHost() }

func examineHere(context.Context, bool) (api.Diagnosis, error) { return api.Diagnosis{}, canHost() }

func (*app) fixHost(context.Context, *client.Client) error { return canHost() }
