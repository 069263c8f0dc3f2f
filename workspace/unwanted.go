package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/workspace/internal/layerstore"
)

// unwanted keeps the offloads that are to be deleted from their stores, which may be out of reach for the time
// being. One is noted before each step that may leave it without a workspace, and spared if a record still names it.
type unwanted struct {
	// unsettled has the addresses for which such a step is under way.
	unsettled sync.Map
	noted     chan struct{}
	deleting  sync.Mutex
}

func (s *stateDir) unwantedPath(address string) string {
	return filepath.Join(s.home.Unwanted(), path.Base(address)+".json")
}

// doubt comes before such a step. The caller runs settle after it, whatever the error.
func (s *stateDir) doubt(away *machine.Offload) (settle func(), err error) {
	s.unwanted.unsettled.Store(away.Address, true)
	if err = os.MkdirAll(s.home.Unwanted(), 0o700); err == nil {
		err = durable.WriteRecord(s.unwantedPath(away.Address), format, away)
	}
	return func() {
		s.unwanted.unsettled.Delete(away.Address)
		select {
		case s.unwanted.noted <- struct{}{}:
		default:
		}
	}, err
}

// deleteWithOffload deletes for good a workspace, listed or removed. On a full disk its offload just stays in the store.
// No other directory's record may choose what is deleted there: one in scratch can be from a stranger's archive.
func (s *stateDir) deleteWithOffload(dir layout.Workspace) error {
	if contents, err := machine.Read(dir.Machine()); err == nil && contents.Offloaded != nil {
		settle, _ := s.doubt(contents.Offloaded)
		defer settle()
	}
	return s.machines.Delete(string(dir))
}

// offloadsInUse gives the name of each offloaded workspace by its address. It fails if a record cannot be read, since that may name any.
func (s *stateDir) offloadsInUse() (needed map[string]string, err error) {
	s.moving.RLock()
	defer s.moving.RUnlock()
	needed = map[string]string{}
	// A removal or its undoing can take one past a single look.
	for _, parent := range []string{s.home.Workspaces(), s.home.Removed(), s.home.Workspaces(), s.home.Removed()} {
		entries, unlisted := os.ReadDir(parent)
		err = errors.Join(err, unlisted)
		for _, e := range entries {
			contents, unread := machine.Read(layout.Workspace(filepath.Join(parent, e.Name())).Machine())
			if contents.Offloaded != nil {
				needed[contents.Offloaded.Address] = e.Name()
			} else if e.IsDir() && !errors.Is(unread, fs.ErrNotExist) {
				err = errors.Join(err, unread)
			}
		}
	}
	return needed, err
}

// deleteUnwanted leaves for its next call what it cannot delete now.
func (s *stateDir) deleteUnwanted(ctx context.Context) {
	s.unwanted.deleting.Lock()
	defer s.unwanted.deleting.Unlock()
	entries, _ := os.ReadDir(s.home.Unwanted()) // there may be none
	var settled []machine.Offload
	for _, e := range entries {
		var away machine.Offload
		if durable.ReadRecord(filepath.Join(s.home.Unwanted(), e.Name()), format, &away) != nil {
			continue
		}
		if _, busy := s.unwanted.unsettled.Load(away.Address); !busy {
			settled = append(settled, away)
		}
	}
	if len(settled) == 0 {
		return
	}
	needed, err := s.offloadsInUse()
	for _, away := range settled {
		// The note of one that is needed stays, in case its workspace is going at this moment.
		if err != nil || needed[away.Address] != "" {
			continue
		}
		// A drop takes the note away before the record.
		if _, withdrawn := os.Lstat(s.unwantedPath(away.Address)); withdrawn != nil {
			continue
		}
		at, failure := layerstore.ParseAddress(away.Address)
		if failure == nil {
			failure = s.stores.reopen(ctx, at.Place, away.Endpoint, func(store reached) error { return store.Remove(ctx, at) })
		}
		if failure == nil {
			failure = os.Remove(s.unwantedPath(away.Address))
		}
		if failure != nil && ctx.Err() == nil {
			s.log.Warn("could not delete an offload that is over", "address", away.Address, "error", failure)
		}
	}
	if err != nil {
		s.log.Warn("could not tell which offloads are over", "error", err)
	}
}
