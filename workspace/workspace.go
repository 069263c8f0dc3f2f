package workspace

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/supervisorapi"
)

// A workspace is what its files and its lock said when it was last observed.
type workspace struct {
	name    string
	dir     layout.Workspace
	record  record
	machine machine.Record
	state   api.State
	// damage is why the state is Broken.
	damage error
	// forkBegan is set for a child that a fork is making.
	forkBegan time.Time
	// spare is set for a new one whose machine has come from the pool.
	spare *supervisorapi.Spare
}

func (s *stateDir) exists(name string) bool {
	_, err := os.Lstat(string(s.home.Workspace(name)))
	return names.CheckWorkspace(name) == nil && !errors.Is(err, fs.ErrNotExist)
}

// observe fails only if there is no such workspace: a damaged one must still be listed and removed.
func (s *stateDir) observe(name string) (*workspace, error) {
	if names.CheckWorkspace(name) != nil {
		return nil, names.NoWorkspace(name)
	}
	w := &workspace{name: name, dir: s.home.Workspace(name)}
	var recordErr, machineErr error
	w.record, recordErr = readRecord(w.dir)
	pending := recordErr == nil && s.pending(w.record)
	w.machine, machineErr = machine.Read(w.dir.Machine())
	running, lockErr := supervisorapi.Running(w.dir)
	switch damage := cmp.Or(recordErr, machineErr, lockErr); {
	case damage != nil && !s.exists(name):
		return nil, s.missing(name)
	case pending:
		w.state = api.Creating
	case damage != nil:
		w.state, w.damage = api.Broken, damage
	case running:
		w.state = api.Running
	case w.hasMemory():
		w.state = api.Paused
	default:
		w.state = api.Stopped
	}
	return w, nil
}

// hasMemory goes by the record for one that is offloaded, whose directory may have leftovers.
func (w *workspace) hasMemory() bool {
	if away := w.machine.Offloaded; away != nil {
		return away.Memory
	}
	return machine.HasMemory(w.dir.Machine())
}

func (s *stateDir) batchFile(batch string) string { return filepath.Join(s.home.Pending(), batch) }

func (s *stateDir) pending(r record) bool {
	info, err := os.Lstat(s.batchFile(r.Batch))
	return err == nil && info.Mode().IsRegular()
}

// usable refuses the states that no operation but removal applies to.
func (w *workspace) usable() error {
	switch w.state {
	case api.Broken:
		next := cmp.Or(problem.From(w.damage).Hint, "mend that file, get the workspace's files out with `sbx create --rescue "+w.name+"`, or remove it with `sbx rm "+w.name+"`")
		return problem.New(problem.Conflict, "%s is broken: %v", w.name, w.damage).Next("%s", next)
	case api.Creating:
		return problem.New(problem.Conflict, "the creation of %s was not finished", w.name).Next("remove it with `sbx rm %s`", w.name)
	}
	return nil
}

func (w *workspace) describe() api.Workspace {
	info := api.Workspace{
		ID: w.record.ID, Name: w.name, State: w.state, Driver: w.machine.Driver, Isolation: w.machine.Isolation,
		Template: w.machine.Template, Repo: w.machine.Repo, Ref: w.machine.Ref, ForwardPorts: w.machine.ForwardPorts,
		Parent: w.parent().Name, Snapshot: w.record.Snapshot, Labels: w.record.Labels,
		CPUs: w.machine.Shape.CPUs, MemoryBytes: w.machine.Shape.MemoryBytes, DiskBytes: w.machine.Shape.DiskBytes,
		User: w.machine.Config.User, Workdir: w.machine.Config.Workdir, Tools: templates.ToolsIn(w.machine.Config),
		CreatedAt: w.record.CreatedAt, Volumes: w.mounts(), Services: w.serviceNames(), Throwaway: w.record.Lease != "",
	}
	w.describeGit(&info)
	info.NextSize, info.Egress = w.nextSize(), w.record.Containment.Egress.Mode
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	if w.damage != nil {
		info.Problem = w.damage.Error()
	} else if w.state == api.Stopped && machine.Crashed(w.dir) {
		info.Problem = "it crashed or was powered off; its synced files are safe"
	}
	return info
}

func (s *stateDir) describe(name string) (api.Workspace, error) {
	w, err := s.observe(name)
	if err != nil {
		return api.Workspace{}, err
	}
	return s.withTimers(w, w.describe()), nil
}

func (s *stateDir) names() ([]string, error) {
	entries, err := os.ReadDir(s.home.Workspaces())
	var all []string
	for _, e := range entries {
		if e.IsDir() && names.CheckWorkspace(e.Name()) == nil {
			all = append(all, e.Name())
		}
	}
	return all, err
}
