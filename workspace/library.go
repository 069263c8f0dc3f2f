package workspace

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/layerstore"
)

// The library is what a cluster's nodes share by name. It is two stores below the daemon's own, so that
// removing a snapshot from the cluster never removes what a user has exported.
const (
	librarySnapshot = "snapshot"
	libraryTemplate = "template"
)

func (s *storage) openLibrary(ctx context.Context, kind string) (reached, error) {
	if kind != librarySnapshot && kind != libraryTemplate {
		return reached{}, problem.New(problem.Invalid, "a library holds nothing of the kind %.40q", kind).Next("choose snapshot or template")
	}
	place, err := s.stores.place("")
	if err != nil {
		return reached{}, err
	}
	own, err := s.stores.open(ctx, place)
	own.Prefix = path.Join(place.Prefix, "library", kind+"s")
	return own, err
}

func (s *storage) libraryEntry(ctx context.Context, req api.LibraryRequest) (store reached, at layerstore.Address, err error) {
	if store, err = s.openLibrary(ctx, req.Kind); err == nil {
		at, err = store.Snapshot(req.Name)
	}
	return store, at, err
}

// Library lists what req names. It leaves out what is damaged, or was sealed with another key, as by an earlier tenant of this name.
func (s *storage) Library(ctx context.Context, req api.LibraryRequest) (api.Library, error) {
	all := api.Library{Snapshots: []api.Snapshot{}, Templates: []api.Template{}}
	key, err := s.storeKey()
	kinds := []string{req.Kind}
	if req.Kind == "" {
		kinds = []string{librarySnapshot, libraryTemplate}
	}
	for i := 0; err == nil && i < len(kinds); i++ {
		err = s.readLibrary(ctx, kinds[i], req.Name, func(at layerstore.Address, m *layerstore.Manifest) {
			if _, sealed := m.Unseal(key); !sealed {
				return
			}
			if t, err := aboutTemplate(m); err == nil && kinds[i] == libraryTemplate {
				all.Templates = append(all.Templates, t)
			} else if a, err := readAbout(at, m); err == nil && kinds[i] == librarySnapshot {
				all.Snapshots = append(all.Snapshots, *a.stored(at, m).Snapshot)
			}
		})
	}
	return all, err
}

func (s *storage) readLibrary(ctx context.Context, kind, name string, see func(layerstore.Address, *layerstore.Manifest)) error {
	store, err := s.openLibrary(ctx, kind)
	if err != nil {
		return err
	}
	var addresses []layerstore.Address
	if name == "" {
		addresses, err = store.Snapshots(ctx)
	} else if at, invalid := store.Snapshot(name); invalid == nil {
		addresses = append(addresses, at)
	}
	if err != nil {
		return err
	}
	return store.ReadEach(ctx, addresses, func(at layerstore.Address, m *layerstore.Manifest, err error) error {
		if err == nil {
			see(at, m)
		}
		return nil
	})
}

// madeHere gives the time at which this host's own of that name was made, which all its copies have.
func (s *storage) madeHere(req api.LibraryRequest) (made time.Time, found bool) {
	if req.Kind == libraryTemplate {
		if t, found := templates.Built(s.cache, req.Name); found && t.CreatedAt != nil {
			return *t.CreatedAt, true
		}
		return made, false
	}
	all, _ := s.snapshots.List() // one that cannot be read cannot be sent
	if i := slices.IndexFunc(all, func(one api.Snapshot) bool { return one.Name == req.Name }); i >= 0 {
		return all[i].CreatedAt, true
	}
	return made, false
}

// madeInLibrary is zero if the library has none.
func (s *storage) madeInLibrary(ctx context.Context, req api.LibraryRequest) (made time.Time, _ error) {
	has, err := s.Library(ctx, req)
	if len(has.Snapshots) > 0 {
		made = has.Snapshots[0].CreatedAt
	} else if len(has.Templates) > 0 && has.Templates[0].CreatedAt != nil {
		made = *has.Templates[0].CreatedAt
	}
	return made, err
}

// SendToLibrary does nothing if the library has it already, or a newer one.
func (s *storage) SendToLibrary(ctx context.Context, req api.LibraryRequest) error {
	store, at, err := s.libraryEntry(ctx, req)
	if err != nil {
		return err
	}
	made, found := s.madeHere(req)
	if !found {
		return problem.New(problem.NotFound, "this node has no %s named %s", req.Kind, req.Name).Next("`sbx %s ls` lists them", req.Kind)
	}
	if before, err := s.madeInLibrary(ctx, req); err != nil || !before.Before(made) {
		return err
	}
	if req.Kind == libraryTemplate {
		err = s.sendTemplate(ctx, req.Name, store, at)
	} else {
		_, err = s.ExportToStore(ctx, req.Name, api.ExportRequest{Address: at.String(), Whole: true})
	}
	// It was removed on the way, and that removal found nothing in the library yet.
	if _, found := s.madeHere(req); err == nil && !found {
		return store.Remove(ctx, at)
	}
	return err
}

// FetchFromLibrary does nothing if the host has it already, or a newer one.
func (s *storage) FetchFromLibrary(ctx context.Context, req api.LibraryRequest) error {
	store, at, err := s.libraryEntry(ctx, req)
	if err != nil {
		return err
	}
	made, err := s.madeInLibrary(ctx, req)
	if err != nil {
		return err
	}
	here := func() bool {
		own, found := s.madeHere(req)
		return found && !own.Before(made)
	}
	switch {
	case here():
		return nil
	case made.IsZero():
		return problem.New(problem.NotFound, "there is no %s named %s", req.Kind, req.Name).Next("`sbx %s ls` lists them", req.Kind)
	case req.Kind == libraryTemplate:
		return s.fetchTemplate(ctx, store, at)
	}
	// Several creates may fetch it at once.
	if _, err = s.ImportFromStore(ctx, api.ImportRequest{Address: at.String(), Name: req.Name}); here() {
		return nil
	}
	return err
}

// RemoveFromLibrary succeeds if it is not there. Its layers go with the next prune.
func (s *storage) RemoveFromLibrary(ctx context.Context, req api.LibraryRequest) error {
	store, at, err := s.libraryEntry(ctx, req)
	if err == nil {
		err = store.Remove(ctx, at)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// pruneLibrary passes over a library that has never held anything.
func (s *storage) pruneLibrary(ctx context.Context) (freed int64, _ error) {
	for _, kind := range []string{librarySnapshot, libraryTemplate} {
		store, err := s.openLibrary(ctx, kind)
		if err != nil {
			return freed, err
		}
		objects, err := store.Objects.List(ctx, store.Prefix+"/")
		var n int64
		if len(objects) > 0 {
			n, err = store.Prune(ctx)
		}
		if freed += n; err != nil {
			return freed, err
		}
	}
	return freed, nil
}
