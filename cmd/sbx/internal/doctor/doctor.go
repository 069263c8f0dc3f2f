// Package doctor gathers the checks of `sbx doctor`. It needs no daemon, so that
// it works when nothing else does.
package doctor

import (
	"context"
	"slices"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace"
)

// Examine checks the settings and the host, or with state what the state directory stores.
func Examine(ctx context.Context, home layout.Home, cache layout.Cache, state bool) (api.Diagnosis, error) {
	if state {
		checks, err := workspace.Verify(ctx, home, cache)
		return api.Diagnosis{OK: !slices.ContainsFunc(checks, func(c api.Check) bool { return c.Status == "fail" }), Checks: checks}, err
	}
	settings, err := config.Load()
	if err == nil {
		_, err = settings.PoolSize()
	}
	wanted, _ := settings.Lookup("driver")
	demand, _ := settings.Lookup("isolation")
	diagnosis := workspace.ExamineHost(ctx, home, cache, wanted, demand)
	check := api.Check{Name: "settings", Status: "ok", Detail: "no mistakes"}
	if err != nil {
		diagnosis.OK, check = false, api.Check{Name: check.Name, Status: "fail", Detail: err.Error(), Remedy: problem.From(err).Hint}
	}
	diagnosis.Checks = slices.Concat([]api.Check{check}, diagnosis.Checks, examineShutdown(ctx))
	return diagnosis, nil
}
