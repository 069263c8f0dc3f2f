package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"sbx/internal/fault"
	"sbx/internal/host"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/templates"
)

type inode struct{ device, number uint64 }

// A tally is the files under some directories, each counted once however many links it has.
type tally map[inode]*fileUse

type fileUse struct {
	bytes int64
	// elsewhere is how many of its links are outside the tally.
	elsewhere int64
}

// add walks dir. Files come and go meanwhile, so what cannot be read is passed over.
func (t tally) add(dir string) tally {
	_ = filepath.WalkDir(dir+"/", func(_ string, e fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		info, err := e.Info()
		if err != nil {
			return nil
		}
		st := info.Sys().(*syscall.Stat_t)
		key := inode{st.Dev, st.Ino}
		if t[key] == nil {
			t[key] = &fileUse{bytes: st.Blocks * 512, elsewhere: int64(st.Nlink)}
		}
		if t[key].elsewhere--; e.IsDir() {
			t[key].elsewhere = 0
		}
		return nil
	})
	return t
}

func (t tally) sums() (own, shared int64) {
	for _, use := range t {
		if use.elsewhere > 0 {
			shared += use.bytes
		} else {
			own += use.bytes
		}
	}
	return own, shared
}

func (t tally) total() int64 {
	own, shared := t.sums()
	return own + shared
}

// Usage says what takes up the host's disk.
func (m *Manager) Usage() (api.Usage, error) {
	usage := api.Usage{Items: []api.UsageItem{}}
	for _, kind := range []struct{ name, dir string }{
		{"workspace", m.home.Workspaces()}, {"snapshot", m.home.Snapshots()}, {"volume", m.home.Volumes()}, {"base", m.home.Bases()}, {"setup", m.home.Setups()},
	} {
		entries, err := os.ReadDir(kind.dir)
		if err != nil {
			return usage, err
		}
		for _, e := range entries {
			own, shared := tally{}.add(filepath.Join(kind.dir, e.Name())).sums()
			usage.Items = append(usage.Items, api.UsageItem{Kind: kind.name, Name: e.Name(), OwnBytes: own, SharedBytes: shared})
		}
	}
	all := tally{}.add(string(m.home))
	usage.StateBytes = all.total()
	usage.CacheBytes = all.add(string(m.cache)).total() - usage.StateBytes
	var err error
	usage.FreeBytes, err = host.FreeDisk(string(m.home))
	return usage, err
}

// Prune deletes what can be made again and what crashes left behind. It never
// deletes a workspace or a snapshot.
func (m *Manager) Prune(ctx context.Context) (api.Pruned, error) {
	used := func() int64 { return tally{}.add(string(m.home)).add(string(m.cache)).total() }
	before := used()
	m.pool.Drain()
	_, err := templates.Prune(m.cache)
	err = errors.Join(err, m.pruneSetups(), m.pruneMirrors(), fault.At("pruning"), m.bases.Prune(), m.drivers.Prune(ctx), m.tidyCrashed(ctx), m.machines.Sweep())
	return api.Pruned{FreedBytes: max(before-used(), 0)}, err
}

func (m *Manager) tidyCrashed(ctx context.Context) error {
	all, err := m.names()
	for _, name := range all {
		// One that is busy has no leftovers, or is about to tidy them itself.
		_, release, busy := m.turns.takeUnless(ctx, name, func() bool { return true })
		if busy != nil {
			continue
		}
		if running, lockErr := supervisor.Running(m.home.Workspace(name)); lockErr == nil && !running {
			err = errors.Join(err, supervisor.Tidy(m.home.Workspace(name)))
		}
		release()
	}
	return err
}
