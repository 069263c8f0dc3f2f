package workspace

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/layout"
	"sbx/internal/machine"
	"sbx/internal/names"
	"sbx/internal/problem"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
)

// observed is a workspace as it was at one look.
type observed struct {
	name    string
	dir     layout.Workspace
	record  record
	machine machine.Record
	state   api.State
	// damage is why the state is Broken.
	damage error
}

func notFound(name string) error {
	return problem.New(problem.NotFound, "there is no workspace named %q", name).Next("`sbx ls` lists them, and `sbx create` makes one")
}

func (m *Manager) exists(name string) bool {
	_, err := os.Lstat(string(m.home.Workspace(name)))
	return names.CheckWorkspace(name) == nil && !errors.Is(err, fs.ErrNotExist)
}

// observe fails only if there is no such workspace: a damaged one must still be listed and removed.
func (m *Manager) observe(name string) (*observed, error) {
	if names.CheckWorkspace(name) != nil {
		return nil, notFound(name)
	}
	w := &observed{name: name, dir: m.home.Workspace(name)}
	var recordErr, machineErr error
	w.record, recordErr = readRecord(w.dir)
	pending := recordErr == nil && m.pending(w.record)
	w.machine, machineErr = machine.Read(w.dir.Machine())
	running, lockErr := supervisor.Running(w.dir)
	switch damage := cmp.Or(recordErr, machineErr, lockErr); {
	case damage != nil && !m.exists(name):
		return nil, notFound(name)
	case pending:
		w.state = api.Creating
	case damage != nil:
		w.state, w.damage = api.Broken, damage
	case running:
		w.state = api.Running
	case machine.HasMemory(w.dir.Machine()):
		w.state = api.Paused
	default:
		w.state = api.Stopped
	}
	return w, nil
}

func (m *Manager) batchFile(batch string) string { return filepath.Join(m.home.Pending(), batch) }

func (m *Manager) pending(r record) bool {
	info, err := os.Lstat(m.batchFile(r.Batch))
	return err == nil && info.Mode().IsRegular()
}

// usable refuses the states that no operation but removal applies to.
func (w *observed) usable() error {
	switch w.state {
	case api.Broken:
		next := cmp.Or(problem.From(w.damage).Hint, "mend that file, or remove the workspace with `sbx rm "+w.name+"`")
		return problem.New(problem.Conflict, "%s is broken: %v", w.name, w.damage).Next("%s", next)
	case api.Creating:
		return problem.New(problem.Conflict, "the creation of %s was not finished", w.name).Next("remove it with `sbx rm %s`", w.name)
	}
	return nil
}

func (w *observed) describe() api.Workspace {
	info := api.Workspace{
		Name: w.name, State: w.state, Driver: w.machine.Driver, Isolation: w.machine.Isolation,
		Template: w.machine.Template, Repo: w.machine.Repo, Ref: w.machine.Ref, ForwardPorts: w.machine.ForwardPorts,
		Parent: w.record.Parent, Snapshot: w.record.Snapshot, Labels: w.record.Labels,
		CPUs: w.machine.Shape.CPUs, MemoryBytes: w.machine.Shape.MemoryBytes, DiskBytes: w.machine.Shape.DiskBytes,
		User: w.machine.Config.User, Workdir: w.machine.Config.Workdir,
		CreatedAt: w.record.CreatedAt, Volumes: w.mounts(),
	}
	w.describeGit(&info)
	info.NextSize, info.Egress = w.nextSize(), w.record.Containment.Egress.Mode
	if info.Labels == nil {
		info.Labels = map[string]string{}
	}
	if w.damage != nil {
		info.Problem = w.damage.Error()
	} else if w.state == api.Stopped && supervisor.Crashed(w.dir) {
		info.Problem = "it crashed or was powered off; its synced files are safe"
	}
	return info
}

// Get describes one workspace.
func (m *Manager) Get(name string) (api.Workspace, error) {
	w, err := m.observe(name)
	if err != nil {
		return api.Workspace{}, err
	}
	return m.withTimers(w, w.describe()), nil
}

func (m *Manager) names() ([]string, error) {
	entries, err := os.ReadDir(m.home.Workspaces())
	var all []string
	for _, e := range entries {
		if e.IsDir() && names.CheckWorkspace(e.Name()) == nil {
			all = append(all, e.Name())
		}
	}
	return all, err
}
