package workspace

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sbx/internal/base/envvar"
	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/netpolicy"
	"sbx/internal/state/timers"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/allowance"
	"sbx/workspace/internal/layerstore"
)

// Adopt carries a workspace on from a backup, with its ID and its settings. It gets a manifest of its own, and
// stays offloaded until it is used. One with named volumes is fetched at once, since those are always on their host.
func (s *storage) Adopt(ctx context.Context, req api.AdoptRequest) (info api.Workspace, _ error) {
	at, err := layerstore.ParseAddress(req.Address)
	if err != nil {
		return info, err
	}
	store, err := s.stores.open(ctx, at.Place)
	if err != nil {
		return info, err
	}
	m, a, trusted, err := s.admit(ctx, store, at)
	if err != nil {
		return info, err
	}
	if a.Workspace == nil {
		return info, problem.New(problem.Invalid, "%s is a snapshot, and not a backup", at).Next("run `sbx snapshot import %s`", at)
	}
	a.Name = cmp.Or(req.Name, a.Name)
	if err := names.CheckWorkspace(a.Name); err != nil {
		return info, err
	}
	if err := a.Workspace.admit(ctx, a.Name, trusted); err != nil {
		return info, problem.New(problem.Invalid, "%s holds no workspace that can be run: %v", at, err).Next("back it up again; nothing was changed")
	}
	inUse := problem.New(problem.Exists, "there is already a workspace named %s", a.Name).Next("choose another name with --as")
	ctx, release, err := s.locks.lockUnless(ctx, a.Name, func() bool { return s.exists(a.Name) })
	if errors.Is(err, errGaveUp) {
		return info, inUse
	} else if err != nil {
		return info, err
	}
	defer release()
	if s.exists(a.Name) {
		return info, inUse
	}
	// No name has a colon.
	_, releaseID, err := s.locks.lock(ctx, "id:"+a.Workspace.Record.ID)
	if err != nil {
		return info, err
	}
	defer releaseID()
	if err := cmp.Or(s.refuseTwin(a.Workspace.Record.ID), context.Cause(ctx)); err != nil {
		return info, err
	}
	if req.Moved {
		ctx = allowance.Exempt(ctx)
		// The other nodes should not take its place for free until this one next settles.
		defer func() { go s.allowance.Settle(context.WithoutCancel(ctx)) }() //nolint:errcheck // that next time makes up for a failure
	}
	if err := s.adopt(ctx, store, at, m, a); err != nil {
		return info, explain(ctx, err)
	}
	s.tellHowItStarts(ctx, a.Name, a.Machine.Driver, m.Has(storedMemory), a.Fingerprint)
	return s.describe(a.Name)
}

// admit checks the records, and takes from a stranger's all that opens the host.
func (c *carried) admit(ctx context.Context, name string, trusted bool) error {
	r := &c.Record
	r.Batch, r.Lease = rand.Text(), ""
	if id, err := hex.DecodeString(r.ID); err != nil || len(id) != 16 {
		return errors.New("it has no ID")
	}
	if trusted {
		return nil
	}
	if r.Git.ID != "" || len(r.Containment.Secrets)+len(r.Containment.Egress.HostPorts) > 0 {
		progress.Notice(ctx, "%s was backed up by a host with another git.key, so it comes without its secrets, host ports and access to repositories", name)
	}
	r.Git, r.Containment.Secrets, r.Containment.Egress.HostPorts, r.Size, c.Git = checkouts.Grant{}, nil, nil, api.Size{}, checkouts.State{}
	_, badPolicy := netpolicy.Parse(r.Containment.Egress)
	_, badMounts := cleanMounts(r.Volumes)
	return cmp.Or(badPolicy, badMounts, envvar.Check(r.Env), checkLabels(r.Labels), timers.Check(c.Timers.Inherited()))
}

func (s *storage) refuseTwin(id string) error {
	all, err := s.names()
	for _, name := range all {
		if r, _ := readRecord(s.home.Workspace(name)); r.ID == id {
			return problem.New(problem.Exists, "this host has that workspace already, as %s", name).Next("for a copy beside it, give the address to `sbx snapshot import`")
		}
	}
	return err
}

// adopt readies the directory in scratch, so that one rename commits.
func (s *storage) adopt(ctx context.Context, store reached, from layerstore.Address, m *layerstore.Manifest, a about) (err error) {
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	c, dir, source := a.Workspace, layout.Workspace(scratch), a.stored(from, m)
	if c.Record.Containment.Secrets, a.held, err = s.holdAgain(ctx, c.Record.Containment.Secrets, a.held); err != nil {
		return err
	}
	a.Origin.Containment, a.Whole = c.Record.Containment, true
	w := &workspace{name: a.Name, dir: dir, record: c.Record, machine: a.Machine, state: api.Stopped}
	unclaim, err := s.claim(ctx, "adopting "+a.Name, w.holder(), w.resources(false))
	if err != nil {
		return err
	}
	defer unclaim()
	if len(c.Record.Volumes) == 0 {
		away, settle, failure := s.sendOffload(ctx, layerstore.Send{Store: store.Store, Manifest: m, Like: from, Step: "Adopting " + a.Name}, store.endpoint, a)
		defer settle()
		w.machine.Offloaded = away
		if err = cmp.Or(failure, os.MkdirAll(dir.Machine().Disk(), 0o700)); err == nil {
			err = w.machine.Write(dir.Machine())
		}
	} else {
		err = s.adoptWithVolumes(ctx, store, m, w, c)
		defer func() {
			for _, mount := range w.record.Volumes {
				if !s.exists(a.Name) {
					s.volumes.Disown(mount.Volume, s.machines.Retire)
				}
			}
		}()
	}
	if err != nil {
		return err
	}
	if source.Kind == api.StoredBackup {
		err = durable.WriteRecord(dir.Backup(), format, lastBackup{Stored: source})
	}
	if err = errors.Join(err, c.Timers.Write(dir), c.Git.Write(dir), w.record.write(dir)); err == nil {
		err = cmp.Or(fault.At("adopting"), context.Cause(ctx))
	}
	if err != nil {
		return err
	}
	w.dir = s.home.Workspace(a.Name)
	if err := durable.RenameNew(scratch, string(w.dir)); !s.exists(a.Name) {
		return err
	}
	if away := w.machine.Offloaded; away != nil {
		_ = os.Remove(s.unwantedPath(away.Address)) // the record spares it anyway
	}
	s.audit(a.Name).Record(api.AuditEvent{Kind: api.AuditAdopted, Target: source.Address, Detail: "as it was at " + a.TakenAt.UTC().Format(time.RFC3339)})
	s.auditPolicy(w)
	s.expiry.workspaceAlarms.Put(a.Name, c.Timers.ExpiresAt)
	s.remindOfOffload(a.Name, c.Timers)
	return errors.Join(durable.Sync(s.home.Workspaces()), s.mendVolumeTags(w))
}

// adoptWithVolumes leaves w with only the volumes that it has made. They get their tags once it is in place.
func (s *storage) adoptWithVolumes(ctx context.Context, store reached, m *layerstore.Manifest, w *workspace, c *carried) error {
	w.record.Volumes = nil
	fetched := layout.Machine(filepath.Join(string(w.dir), "fetched"))
	if err := s.fetchCapture(ctx, store, m, w.machine, w.name, fetched); err != nil {
		return err
	}
	if err := errors.Join(s.machines.Clone(ctx, fetched, w.dir.Machine()), os.RemoveAll(string(fetched))); err != nil {
		return err
	}
	for _, identity := range c.Volumes {
		at := slices.IndexFunc(c.Record.Volumes, func(m api.Mount) bool { return m.Volume == identity.Name })
		if at < 0 {
			continue
		}
		staged, release, err := s.machines.Stage()
		if err != nil {
			return err
		}
		err = s.volumes.Adopt(identity, staged)
		release()
		if mount := c.Record.Volumes[at]; problem.Is(err, problem.Exists) {
			progress.Notice(ctx, "this host has a volume named %s already, so %s keeps its files at %s as a copy, which goes when it does", mount.Volume, w.name, mount.Path)
		} else if err != nil {
			return err
		} else {
			w.record.Volumes = append(w.record.Volumes, mount)
		}
	}
	return nil
}
