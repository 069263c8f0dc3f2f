// Package doctor finds out what this host can run. It needs no daemon, so that
// it works when nothing else does.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"sbx/internal/config"
	"sbx/internal/drivers"
	"sbx/internal/host"
	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/units"
	"sbx/templates"
)

// A Status is how a check came out.
type Status string

const (
	OK Status = "ok"
	// Warn is for what makes sbx slower or less able, but does not stop it.
	Warn Status = "warn"
	Fail Status = "fail"
)

// A Check is one finding.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// A Report is all the findings.
type Report struct {
	// OK says that `sbx create` can work.
	OK bool `json:"ok"`
	// Driver and Isolation are what it would use.
	Driver    string  `json:"driver"`
	Isolation string  `json:"isolation"`
	Checks    []Check `json:"checks"`
}

func (r *Report) add(name, detail string, err error, ifFailed Status) {
	check := Check{Name: name, Status: OK, Detail: detail}
	if err != nil {
		check = Check{name, ifFailed, err.Error(), problem.From(err).Hint}
	}
	r.OK = r.OK && check.Status != Fail
	r.Checks = append(r.Checks, check)
}

// Examine runs the checks.
func Examine(ctx context.Context, home layout.Home, cache layout.Cache) Report {
	r := Report{OK: true}
	settings, err := config.Load()
	r.add("settings", "no mistakes", err, Fail)
	r.add("kvm", "usable", host.ProbeKVM(), Warn)

	set := drivers.New(home, cache)
	for _, d := range set {
		runtime, err := d.Probe(ctx)
		r.add(d.Name, runtime.Version+", isolation "+runtime.Isolation, err, Warn)
	}
	wanted, _ := settings.Lookup("driver")
	demand, _ := settings.Lookup("isolation")
	choice, err := set.ChooseWithin(ctx, wanted, demand)
	err = cmp.Or(drivers.CheckDemand(demand), err)
	if err == nil {
		r.Driver, r.Isolation = choice.Name, choice.Runtime.Isolation
	}
	r.add("driver", "create will use "+r.Driver, err, Fail)

	built, err := templates.Check(cache)
	r.add("template", map[bool]string{true: "built", false: "the first create will build it"}[built], err, Fail)

	detail, err := examineDir(string(home), home.Prepare())
	if err == nil && host.InMemory(string(home)) {
		r.add("state", "", problem.New(problem.Unavailable, "%s is in memory: a reboot empties it, and a guest crashes if it fills", home).Next("set SBX_HOME to a directory on a disk"), Warn)
	} else {
		r.add("state", detail, err, Fail)
	}
	detail, err = examineDir(string(cache), os.MkdirAll(string(cache), 0o700))
	r.add("cache", detail, err, Fail)

	total, available, err := host.Memory()
	if err == nil && available < units.GiB {
		err = problem.New(problem.NoRoom, "only %s is available", units.FormatSize(available)).Next("pause a workspace, or create with a smaller --memory")
	}
	r.add("memory", fmt.Sprintf("%s of %s available", units.FormatSize(available), units.FormatSize(total)), err, Warn)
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
