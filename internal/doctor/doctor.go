// Package doctor finds out what this host can run. It needs no daemon, so that
// it works when nothing else does.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"sbx/internal/config"
	"sbx/internal/drivers"
	"sbx/internal/host"
	"sbx/internal/isolation"
	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/units"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace"
)

// How a check came out.
const (
	ok   = "ok"
	warn = "warn"
	fail = "fail"
)

type report struct{ api.Diagnosis }

func (r *report) add(name, detail string, err error, ifFailed string) {
	check := api.Check{Name: name, Status: ok, Detail: detail}
	if err != nil {
		check = api.Check{Name: name, Status: ifFailed, Detail: err.Error(), Remedy: problem.From(err).Hint}
	}
	r.OK = r.OK && check.Status != fail
	r.Checks = append(r.Checks, check)
}

// Examine checks the host, or with state what the state directory stores.
func Examine(ctx context.Context, home layout.Home, cache layout.Cache, state bool) (api.Diagnosis, error) {
	if !state {
		return examineHost(ctx, home, cache).Diagnosis, nil
	}
	checks, err := workspace.Verify(ctx, home, cache)
	return api.Diagnosis{OK: !slices.ContainsFunc(checks, func(c api.Check) bool { return c.Status == fail }), Checks: checks}, err
}

func examineHost(ctx context.Context, home layout.Home, cache layout.Cache) report {
	r := report{api.Diagnosis{OK: true}}
	settings, err := config.Load()
	if err == nil {
		_, err = settings.PoolSize()
	}
	r.add("settings", "no mistakes", err, fail)
	r.add("kvm", "usable", host.ProbeKVM(), warn)

	set := drivers.New(home, cache)
	for _, d := range set {
		runtime, err := d.Probe(ctx)
		r.add(d.Name, runtime.Version+", isolation "+runtime.Isolation, err, warn)
	}
	wanted, _ := settings.Lookup("driver")
	demand, _ := settings.Lookup("isolation")
	choice, err := set.ChooseWithin(ctx, wanted, demand)
	err = cmp.Or(isolation.CheckDemand(demand), err)
	if err == nil {
		r.Driver, r.Isolation = choice.Name, choice.Runtime.Isolation
	}
	r.add("driver", "create will use "+r.Driver, err, fail)

	built, err := templates.Check(cache)
	r.add("template", map[bool]string{true: "built", false: "the first create will build it"}[built], err, fail)

	detail, err := examineDir(string(home), home.Prepare())
	if err == nil && host.InMemory(string(home)) {
		r.add("state", "", problem.New(problem.Unavailable, "%s is in memory: a reboot empties it, and a guest crashes if it fills", home).Next("set SBX_HOME to a directory on a disk"), warn)
	} else {
		r.add("state", detail, err, fail)
	}
	detail, err = examineDir(string(cache), os.MkdirAll(string(cache), 0o700))
	r.add("cache", detail, err, fail)

	total, available, err := host.Memory()
	if err == nil && available < units.GiB {
		err = problem.New(problem.NoRoom, "only %s is available", units.FormatSize(available)).Next("pause a workspace, or create with a smaller --memory")
	}
	r.add("memory", fmt.Sprintf("%s of %s available", units.FormatSize(available), units.FormatSize(total)), err, warn)
	return r
}

// examineDir tries what sbx will do in a directory, which prepared says could be made.
func examineDir(dir string, prepared error) (string, error) {
	if prepared != nil {
		return "", prepared
	}
	const elsewhere = "set SBX_HOME and SBX_CACHE to directories of your own on a local Linux file system"
	probe, err := os.MkdirTemp(dir, "doctor")
	if err != nil {
		return "", problem.New(problem.Unavailable, "%s cannot be written: %w", dir, err).Next(elsewhere)
	}
	defer os.RemoveAll(probe)
	a, b := filepath.Join(probe, "a"), filepath.Join(probe, "b")
	if err = os.WriteFile(a, nil, 0o600); err == nil {
		err = os.Link(a, b)
	}
	if err != nil {
		return "", problem.New(problem.Unavailable, "%s cannot hold hard links: %w", dir, err).Next(elsewhere)
	}
	free, err := host.FreeDisk(dir)
	if err == nil && free < units.GiB {
		err = problem.New(problem.NoRoom, "%s has only %s free", dir, units.FormatSize(free)).Next("free some space; `sbx df` shows what sbx holds")
	}
	return fmt.Sprintf("%s, %s free", dir, units.FormatSize(free)), err
}
