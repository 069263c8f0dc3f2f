package workspace

import (
	"context"
	"encoding/json"
	"errors"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/layerstore"
	"sbx/workspace/internal/room"
)

func aboutTemplate(m *layerstore.Manifest) (t api.Template, _ error) {
	err := json.Unmarshal(m.About, &t)
	return t, err
}

func (s *storage) sendTemplate(ctx context.Context, name string, store reached, at layerstore.Address) error {
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	dir := layout.Snapshot(scratch).Machine()
	t, err := templates.Pin(s.cache, name, string(dir))
	if err != nil {
		return err
	}
	m, err := s.stores.host.Describe(ctx, dir)
	if err != nil {
		return err
	}
	key, keyErr := s.storeKey()
	if m.About, err = json.Marshal(t); errors.Join(keyErr, err) != nil {
		return errors.Join(keyErr, err)
	}
	m.Seal(key, nil)
	_, err = layerstore.Send{Store: store.Store, Manifest: m, Dir: dir, Step: "Sending " + name}.To(ctx, at)
	return err
}

func (s *storage) fetchTemplate(ctx context.Context, store reached, at layerstore.Address) error {
	m, err := store.Read(ctx, at)
	key, keyErr := s.storeKey()
	if err := errors.Join(err, keyErr); err != nil {
		return err
	}
	t, err := aboutTemplate(m)
	if _, sealed := m.Unseal(key); !sealed || err != nil || t.Name != at.Name() {
		return problem.New(problem.Invalid, "%s is not a template of this cluster", at).Next("build it again")
	}
	unclaim, err := s.claim(ctx, "the template "+t.Name, "templates/"+t.Name, api.Resources{DiskBytes: t.SizeBytes})
	if err != nil {
		return err
	}
	defer unclaim()
	defer s.meter.touch(touchedTemplates)
	scratch, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	dir := layout.Snapshot(scratch).Machine()
	err = layerstore.Fetch{Host: s.stores.host, Store: store.Store, Manifest: m, Step: "Fetching " + t.Name, Admit: func(bytes int64) (func(), error) {
		claim, err := s.room.Admit(ctx, "fetching "+t.Name, room.Need{Disk: bytes})
		if err != nil {
			return nil, err
		}
		return claim.Release, nil
	}}.Into(ctx, dir)
	if err != nil {
		return err
	}
	return templates.Adopt(ctx, s.cache, t, string(dir))
}
