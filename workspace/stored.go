package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/state/secrets"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/snapshot"
	"sbx/workspace/internal/layerstore"
	"sbx/workspace/internal/room"
	"sbx/workspace/internal/volumes"
)

// storage moves snapshots and workspaces to and from stores.
type storage struct {
	*stateDir
	containment *containment
	power       *power
	removal     *removal
	expiry      *expiry
}

// The paths in a manifest.
var (
	storedRecord = layout.Machine("").Record()
	storedDisk   = layout.Machine("").Disk()
	storedMemory = layout.Machine("").Memory()
)

// about is what a manifest says of its files. It has the machine's record, which can change while they are away.
type about struct {
	Name        string          `json:"name"`
	TakenAt     time.Time       `json:"taken_at"`
	Machine     machine.Record  `json:"machine"`
	Fingerprint string          `json:"fingerprint,omitempty"`
	Origin      snapshot.Origin `json:"origin"`
	// Whole says that its grants count on a host that can unseal it.
	Whole     bool     `json:"whole,omitempty"`
	Workspace *carried `json:"workspace,omitempty"`
	// Metered is for a [machine.Offload].
	Metered map[string]int64 `json:"metered,omitempty"`

	// held has the values of its secrets, by their references. They are what is sealed.
	held map[string]string
}

// carried is the rest of what another host needs to carry a workspace on.
type carried struct {
	Record  record             `json:"record"`
	Timers  timers.Settings    `json:"timers"`
	Git     checkouts.State    `json:"git"`
	Volumes []volumes.Identity `json:"volumes,omitempty"`
}

// aboutWorkspace is for the holder of its lock.
func (s *storage) aboutWorkspace(w *workspace, at time.Time) about {
	settings, _ := timers.Read(w.dir)
	c := &carried{Record: w.record, Timers: settings, Git: w.gitState()}
	parent := w.parent()
	c.Record.Parent, c.Record.ParentID, c.Record.Lease = parent.Name, parent.ID, ""
	for _, mount := range w.record.Volumes {
		if identity, err := s.volumes.Identify(mount.Volume); err == nil {
			c.Volumes = append(c.Volumes, identity)
		}
	}
	a := about{Name: w.name, TakenAt: at.UTC(), Machine: w.machine, Origin: w.origin(), Whole: true, Workspace: c}
	a.Metered = s.meteredFiles(w)
	a.Machine.Offloaded, a.held = nil, s.heldValues(w.record.Containment)
	return a
}

// heldValues leaves out stored secrets, which each host looks up by name.
func (s *storage) heldValues(granted api.Containment) map[string]string {
	values := map[string]string{}
	for _, secret := range granted.Secrets {
		if value, err := secrets.Store(s.home).Value(secret); err == nil && secret.Ref != "" {
			values[secret.Ref] = value
		}
	}
	return values
}

// holdAgain gives secrets references of this host, which last until ctx ends or a record has them.
func (s *storage) holdAgain(ctx context.Context, granted []api.Secret, values map[string]string) (own []api.Secret, held map[string]string, err error) {
	held = map[string]string{}
	for _, secret := range granted {
		if value, has := values[secret.Ref]; has {
			if secret.Ref, err = s.containment.pinValue(ctx, value); err != nil {
				return nil, nil, err
			}
			held[secret.Ref] = value
		} else if _, missing := secrets.Store(s.home).Value(secret); missing != nil {
			progress.Notice(ctx, "%v: %s", missing, problem.From(missing).Hint)
		}
		own = append(own, secret)
	}
	return own, held, nil
}

// storeKey is derived from the key that vouches for grants, and so is the same on hosts that trust each other's. No grant has this ID.
func (s *stateDir) storeKey() ([]byte, error) {
	return s.logins.seal(s.home, checkouts.Grant{ID: "the key for stores"})
}

// describeCapture reads a capture's files, and completes a from them.
func (s *storage) describeCapture(ctx context.Context, dir layout.Machine, a *about) (*layerstore.Manifest, error) {
	m, err := s.stores.host.Describe(ctx, dir)
	if err != nil {
		return nil, err
	}
	m.Omit(storedRecord)
	saved, _ := machine.ReadMemory(dir.Memory()) // there may be none
	a.Fingerprint = saved.Runtime.Fingerprint
	a.Machine, err = machine.Read(dir)
	return m, err
}

func (s *storage) seal(m *layerstore.Manifest, a about) error {
	key, keyErr := s.storeKey()
	text, aboutErr := json.Marshal(a)
	values, valuesErr := json.Marshal(a.held)
	if err := errors.Join(keyErr, aboutErr, valuesErr); err != nil {
		return err
	}
	m.About = text
	m.Seal(key, values)
	return nil
}

func readAbout(at layerstore.Address, m *layerstore.Manifest) (a about, _ error) {
	if err := json.Unmarshal(m.About, &a); err != nil {
		return a, problem.New(problem.Invalid, "%s is damaged: %w", at, err).Next("send it again, or remove it with `sbx store rm %s`", at)
	}
	return a, nil
}

// admit reads a manifest that may be a stranger's, whose programs may then not be run, and whose grants are void.
func (s *storage) admit(ctx context.Context, store reached, at layerstore.Address) (m *layerstore.Manifest, a about, trusted bool, err error) {
	if m, err = store.Read(ctx, at); err != nil {
		return nil, a, false, err
	}
	if a, err = readAbout(at, m); err != nil {
		return nil, a, false, err
	}
	key, err := s.storeKey()
	if err != nil {
		return nil, a, false, err
	}
	values, sealed := m.Unseal(key)
	if !sealed {
		m.Distrust()
	}
	if trusted = sealed && a.Whole && json.Unmarshal(values, &a.held) == nil; !trusted {
		a.Origin, a.Machine.Git.Grant, a.Machine.Git.Seal = a.Origin.Portable(), checkouts.Grant{}, nil
	}
	if err = s.checkMachine(a.Machine); err == nil && (!m.Has(storedDisk) || m.Has(storedRecord)) {
		err = errors.New("it has no disk")
	}
	if err != nil {
		return nil, a, false, problem.New(problem.Invalid, "%s holds no machine that can be run: %v", at, err).Next("send it again; nothing was changed")
	}
	return m, a, trusted, nil
}

func (a about) stored(at layerstore.Address, m *layerstore.Manifest) api.Stored {
	info := api.Stored{
		Address: at.String(), Kind: at.Kind(), Name: a.Name, WorkspaceID: at.WorkspaceID(), TakenAt: a.TakenAt,
		Driver: a.Machine.Driver, Memory: m.Has(storedMemory), Fingerprint: a.Fingerprint, DataBytes: m.DataBytes(),
	}
	if info.Kind == api.StoredSnapshot {
		info.Name = at.Name()
		info.Snapshot = &api.Snapshot{
			Name: info.Name, Workspace: a.Origin.Workspace, Labels: map[string]string{}, Memory: info.Memory, CreatedAt: a.TakenAt,
			Driver: a.Machine.Driver, Template: a.Machine.Template, Repo: a.Machine.Repo, Ref: a.Machine.Ref, Branch: a.Origin.Branch, Commit: a.Origin.Commit,
			CPUs: a.Machine.Shape.CPUs, MemoryBytes: a.Machine.Shape.MemoryBytes, DiskBytes: a.Machine.Shape.DiskBytes,
		}
		maps.Copy(info.Snapshot.Labels, a.Origin.Labels)
	}
	return info
}

// fetchCapture makes dst a machine that can be cloned, but not run.
func (s *stateDir) fetchCapture(ctx context.Context, store reached, m *layerstore.Manifest, contents machine.Record, name string, dst layout.Machine) error {
	err := layerstore.Fetch{Host: s.stores.host, Store: store.Store, Manifest: m, Step: "Fetching " + name, Admit: func(bytes int64) (func(), error) {
		claim, err := s.room.Admit(ctx, "fetching "+name, room.Need{Disk: bytes})
		if err != nil {
			return nil, err
		}
		return claim.Release, nil
	}}.Into(ctx, dst)
	if err != nil {
		return err
	}
	return contents.Write(dst)
}
