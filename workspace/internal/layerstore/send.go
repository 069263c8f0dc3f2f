package layerstore

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
)

// A Send puts a manifest and its layers into a store.
type Send struct {
	Store    Store
	Manifest *Manifest
	// Dir has the manifest's files. Without it, the store must have every layer already.
	Dir layout.Machine
	// Like, if it is set, is a manifest with many of the same layers, which spares asking for each of those.
	Like Address
	// Verify reads every layer back from the store.
	Verify bool
	// Step names the work for the user.
	Step string
}

type placedLayer struct {
	Layer
	path string
}

// To writes the manifest last, so it is at a whole or not at all. It counts the compressed bytes of the
// layers that it sent. After a failure they are kept for a day, and the next try does not send them again.
func (s Send) To(ctx context.Context, a Address) (sent int64, _ error) {
	packed, err := s.Manifest.encode()
	if err != nil {
		return 0, err
	}
	for {
		claim, err := s.Store.claim(ctx, s.Manifest)
		if err != nil {
			return sent, err
		}
		n, err := s.layers(ctx)
		if sent += n; cmp.Or(err, context.Cause(ctx)) != nil {
			return sent, cmp.Or(err, context.Cause(ctx))
		}
		if err := fault.At("store-layers-sent"); err != nil {
			return sent, err
		}
		// After so long, as when the host was suspended, the layers may have been collected.
		if claim.age() > claimLife/2 {
			continue
		}
		if err := s.commit(ctx, a, packed); err != nil {
			return sent, err
		}
		s.Store.withdraw(ctx, claim)
		return sent, fault.At("store-sent")
	}
}

func (s Send) commit(ctx context.Context, a Address, packed []byte) error {
	if err := s.Store.Objects.Put(ctx, s.Store.key(a.below), packed); err != nil || !s.Verify {
		return err
	}
	back, err := s.Store.Read(ctx, a)
	if err == nil && back.digest != s.Manifest.digest {
		err = problem.New(problem.Conflict, "%s is not what was just written there", a).Next("try again, or choose an address that no other host writes to")
	}
	return err
}

// layers is for the holder of a claim, after which a layer that is in the store stays there.
func (s Send) layers(ctx context.Context) (int64, error) {
	settled := map[string]bool{}
	if s.Like.Place == s.Store.Place && !s.Verify {
		if like, err := s.Store.Read(ctx, s.Like); err == nil {
			like.addLayersTo(settled)
		}
	}
	var open []placedLayer
	var total int64
	for _, f := range s.Manifest.Files {
		for _, l := range f.Layers {
			if !settled[l.SHA256] {
				open, total, settled[l.SHA256] = append(open, placedLayer{l, f.Path}), total+l.Bytes, true
			}
		}
	}
	sending := newMeter(s.Step, total)
	var sent atomic.Int64
	err := each(ctx, open, func(ctx context.Context, l placedLayer, buffer []byte) error {
		defer sending.add(ctx, l.Bytes)
		for tries := 0; ; tries++ {
			if has, err := s.stored(ctx, l.Layer, buffer); has || err != nil {
				return err
			}
			if s.Dir == "" || tries == rereads {
				return s.Store.lostLayer(l.Layer)
			}
			n, err := s.put(ctx, l, buffer)
			if sent.Add(n); err != nil || !s.Verify {
				return err
			}
		}
	})
	return sent.Load(), err
}

func (s Send) stored(ctx context.Context, l Layer, buffer []byte) (bool, error) {
	if !s.Verify {
		return s.Store.Objects.Has(ctx, s.Store.layerKey(l.SHA256))
	}
	data, moved, err := s.Store.readLayer(ctx, l, buffer)
	if data == nil && err == nil && moved > 0 && s.Dir != "" {
		progress.Notice(ctx, "the layer %.12s in %s was damaged, and is sent again", l.SHA256, s.Store.Place)
	}
	return data != nil, err
}

func (s Send) put(ctx context.Context, l placedLayer, buffer []byte) (int64, error) {
	f, err := os.Open(filepath.Join(string(s.Dir), l.path))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	data := l.readFrom(f, buffer)
	if data == nil {
		return 0, problem.New(problem.Conflict, "%s on this host %w: it is not as it was when it was last read", l.path, errDamaged).Next("`sbx doctor --state` says what can be saved")
	}
	packed := pack(data)
	return int64(len(packed)), errors.Join(s.Store.Objects.Put(ctx, s.Store.layerKey(l.SHA256), packed), fault.At("store-layer-sent"))
}

// Check reports the first layer of a manifest that the store lacks. It reads none.
func (s Store) Check(ctx context.Context, m *Manifest) error {
	_, err := Send{Store: s, Manifest: m, Step: "Looking for layers"}.layers(ctx)
	return err
}
