package layerstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

// Prune deletes the layers that no manifest and no transfer needs, while any host may be using the store.
func (s Store) Prune(ctx context.Context) (freed int64, _ error) {
	for {
		n, finished, err := s.sweep(ctx)
		if freed += n; finished || err != nil || n == 0 {
			return freed, err
		}
	}
}

// sweep ends unfinished if its mark is about to run out.
func (s Store) sweep(ctx context.Context) (_ int64, finished bool, _ error) {
	progress.Step(ctx, "Reading %s", s.Place)
	objects, err := s.Objects.List(ctx, s.key(layersDir))
	if err != nil {
		return 0, false, err
	}
	sizes, doomed := map[string]int64{}, map[string]bool{}
	for _, o := range objects {
		if digest := strings.TrimPrefix(o.Key, s.key(layersDir)); isDigest(digest) {
			sizes[digest], doomed[digest] = o.Size, true
		}
	}
	// This first look only keeps senders from waiting for layers that will stay.
	read := map[Address]bool{}
	if err := s.spareUsed(ctx, doomed, read); err != nil {
		return 0, false, err
	}
	own, err := s.mark(ctx, sweepMark, doomed)
	if err != nil {
		s.withdraw(ctx, own)
		return 0, false, err
	}
	// Claims come first: one is withdrawn only after its manifest is there.
	err = s.spareClaimed(ctx, own, doomed)
	if err == nil {
		err = errors.Join(s.spareUsed(ctx, doomed, read), fault.At("store-sweeping"))
	}
	if err != nil {
		s.withdraw(ctx, own)
		return 0, false, err
	}
	var freed atomic.Int64
	var late, unsure atomic.Bool
	deleting := newMeter("Deleting unused layers", 0)
	err = each(ctx, slices.Collect(maps.Keys(doomed)), func(ctx context.Context, digest string, _ []byte) error {
		if own.age() > sweepLife/2 {
			late.Store(true)
			return nil
		}
		// A request that was broken off could still take effect, after the mark has gone.
		if err := s.Objects.Delete(context.WithoutCancel(ctx), s.layerKey(digest)); err != nil {
			unsure.Store(true)
			return err
		}
		freed.Add(sizes[digest])
		deleting.add(ctx, sizes[digest])
		return nil
	})
	if !unsure.Load() {
		s.withdraw(ctx, own)
	}
	return freed.Load(), !late.Load(), err
}

func (s Store) spareClaimed(ctx context.Context, own mark, doomed map[string]bool) error {
	claims, void, err := s.marks(ctx, own, claimMark, claimLife)
	if err != nil {
		return err
	}
	for _, claim := range claims {
		layers, err := s.readMark(ctx, claim.Key)
		if err != nil {
			return err
		}
		for _, digest := range layers {
			delete(doomed, digest)
		}
	}
	_, voidSweeps, err := s.marks(ctx, own, sweepMark, sweepLife)
	for _, o := range slices.Concat(void, voidSweeps) {
		s.withdraw(ctx, mark{key: o.Key})
	}
	return err
}

// spareUsed reads each copy of a workspace once, since only a snapshot is ever replaced.
func (s Store) spareUsed(ctx context.Context, doomed map[string]bool, read map[Address]bool) error {
	snapshots, err := s.Snapshots(ctx)
	if err != nil {
		return err
	}
	copies, err := s.Copies(ctx, "")
	if err != nil {
		return err
	}
	copies = slices.DeleteFunc(copies, func(a Address) bool { return read[a] })
	return s.ReadEach(ctx, slices.Concat(snapshots, copies), func(a Address, m *Manifest, err error) error {
		if err != nil {
			return problem.New(problem.Conflict, "nothing was deleted, because any layer may be needed: %w", err).Next("%s", problem.From(err).Hint)
		}
		read[a] = true
		for _, f := range m.Files {
			for _, l := range f.Layers {
				delete(doomed, l.SHA256)
			}
		}
		return nil
	})
}
