package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace/internal/layerstore"
)

// ExportToStore sends the layers of a snapshot that a store lacks. As with a file, it replaces an export at the same address.
func (s *storage) ExportToStore(ctx context.Context, name string, req api.ExportRequest) (sent api.Sent, _ error) {
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return sent, err
	}
	defer release()
	pinned := layout.Snapshot(scratch)
	origin, takenAt, err := s.snapshots.Pin(name, pinned)
	if err != nil {
		return sent, err
	}
	at, err := s.exportAddress(name, req.Address)
	if err != nil {
		return sent, err
	}
	store, err := s.stores.open(ctx, at.Place)
	if err != nil {
		return sent, err
	}
	a := about{Name: name, TakenAt: takenAt, Origin: origin.Portable(), Whole: req.Whole}
	if c := origin.Containment; req.Whole {
		a.Origin.Containment, a.Origin.Labels, a.Origin.WorkspaceID, a.held = c, origin.Labels, origin.WorkspaceID, s.heldValues(c)
	} else if len(c.Secrets)+len(c.Egress.HostPorts) > 0 {
		progress.Notice(ctx, "the secrets and host ports of %s stay here, outside the store; give them to `sbx create` again after the import", name)
	}
	// This also finds a wrong address or key before gigabytes are read.
	replaced, err := store.Read(ctx, at)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !problem.Is(err, problem.Invalid) {
		return sent, err
	}
	m, err := s.describeCapture(ctx, pinned.Machine(), &a)
	if err != nil {
		return sent, err
	}
	if !req.Whole {
		a.Machine.Git.Grant, a.Machine.Git.Seal = checkouts.Grant{}, nil
	}
	if err := s.seal(m, a); err != nil {
		return sent, err
	}
	n, err := layerstore.Send{Store: store.Store, Manifest: m, Dir: pinned.Machine(), Verify: req.Verify, Step: "Sending " + name}.To(ctx, at)
	if err != nil {
		return sent, err
	}
	if replaced != nil {
		if before, _ := readAbout(at, replaced); before.Name != name {
			progress.Notice(ctx, "%s had the snapshot %.200q until now; an address that ends in / gives each snapshot its own", at, before.Name)
		}
	}
	return api.Sent{Stored: a.stored(at, m), SentBytes: n}, nil
}

func (s *storage) exportAddress(name, text string) (layerstore.Address, error) {
	if text == "" || layerstore.IsAddress(text) && (layerstore.NamesPlace(text) || text == s.stores.own.String()) {
		place, err := s.stores.place(text)
		if err != nil {
			return layerstore.Address{}, err
		}
		return place.Snapshot(name)
	}
	at, err := s.stores.address(text)
	if err == nil && at.Kind() != api.StoredSnapshot {
		err = problem.New(problem.Invalid, "%s is the address of a backup, and those never change", at).Next("export to %s/", at.Place)
	}
	return at, err
}

// ImportFromStore makes a snapshot from one in a store, or from a backup. It fetches only what the host lacks.
func (s *storage) ImportFromStore(ctx context.Context, req api.ImportRequest) (info api.Snapshot, _ error) {
	at, err := s.stores.address(req.Address)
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
	ctx, unpin := context.WithCancel(ctx)
	defer unpin()
	name := cmp.Or(req.Name, a.Name)
	if a.Origin.Containment.Secrets, _, err = s.holdAgain(ctx, a.Origin.Containment.Secrets, a.held); err != nil {
		return info, err
	}
	if !trusted {
		a.TakenAt = time.Now()
	}
	info, err = s.snapshots.TakeAsOf(ctx, name, a.Origin, a.TakenAt, func(dst layout.Machine) error { return s.fetchCapture(ctx, store, m, a.Machine, name, dst) })
	if err == nil {
		s.tellHowItStarts(ctx, name, info.Driver, info.Memory, a.Fingerprint)
	}
	return info, err
}
