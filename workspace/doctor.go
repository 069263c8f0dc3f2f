package workspace

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"sbx/internal/base/isolation"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/confine"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/drivers"
)

type diagnosis struct{ api.Diagnosis }

func (r *diagnosis) add(name, detail string, err error, ifFailed string) {
	check := api.Check{Name: name, Status: "ok", Detail: detail}
	if err != nil {
		check = api.Check{Name: name, Status: ifFailed, Detail: err.Error(), Remedy: problem.From(err).Hint}
	}
	r.OK = r.OK && check.Status != "fail"
	r.Checks = append(r.Checks, check)
}

// ExamineHost finds out what this host can run, and which driver a create would
// use that asks for the driver wanted and the isolation demand. It needs no daemon.
func ExamineHost(ctx context.Context, home layout.Home, cache layout.Cache, wanted, demand string) api.Diagnosis {
	r := diagnosis{api.Diagnosis{OK: true}}
	r.add("kvm", "usable", host.ProbeKVM(), "warn")

	set := drivers.New(home, cache)
	for _, d := range set {
		runtime, err := d.Probe(ctx)
		r.add(d.Name, runtime.Version+", isolation "+runtime.Isolation, err, "warn")
		if err != nil {
			continue
		}
		caveats := []error{drivers.Choice{Named: d, Runtime: runtime}.KnownFailure()}
		if c, ok := d.Driver.(interface{ Caveats(context.Context) []error }); ok {
			caveats = append(caveats, c.Caveats(ctx)...)
		}
		for _, caveat := range caveats {
			if caveat != nil {
				r.add(d.Name+"-caveat", "", caveat, "warn")
			}
		}
	}
	if err := confine.CheckLandlock(); err != nil {
		r.add("landlock", "", fmt.Errorf("the process that parses a guest's packets can read your files, because %w", err), "warn")
	}
	choice, err := set.ChooseWithin(ctx, wanted, demand)
	err = cmp.Or(isolation.CheckDemand(demand), err)
	if err == nil {
		r.Driver, r.Isolation = choice.Name, choice.Runtime.Isolation
	}
	chosen := "create will use " + r.Driver
	for _, drawback := range choice.Drawbacks {
		chosen += ", " + drawback.What
	}
	r.add("driver", chosen, err, "fail")

	built, err := templates.Check(cache)
	r.add("template", map[bool]string{true: "built", false: "the first create will build it"}[built], err, "fail")

	detail, err := examineDir(string(home), home.Prepare())
	if err == nil && host.InMemory(string(home)) {
		r.add("state", "", problem.New(problem.Unavailable, "%s is in memory: a reboot empties it, and a guest crashes if it fills", home).Next("set SBX_HOME to a directory on a disk"), "warn")
	} else {
		r.add("state", detail, err, "fail")
	}
	detail, err = examineDir(string(cache), os.MkdirAll(string(cache), 0o700))
	r.add("cache", detail, err, "fail")

	total, available, err := host.Memory()
	if err == nil && available < units.GiB {
		err = problem.New(problem.NoRoom, "only %s is available", units.FormatSize(available)).Next("pause a workspace, or create with a smaller --memory")
	}
	r.add("memory", fmt.Sprintf("%s of %s available", units.FormatSize(available), units.FormatSize(total)), err, "warn")
	return r.Diagnosis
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
