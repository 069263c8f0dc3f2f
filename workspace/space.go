package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"sbx/gitsync"
	"sbx/internal/base/fault"
	"sbx/internal/base/names"
	"sbx/internal/state/machine"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
	"sbx/templates"
	"sbx/workspace/internal/supervisorapi"
)

// housekeeping measures, checks and tidies the state directory.
type housekeeping struct {
	*stateDir
	containment *containment
}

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
func (h *housekeeping) Usage() (api.Usage, error) {
	usage := api.Usage{Items: []api.UsageItem{}}
	for _, kind := range []struct{ name, dir string }{
		{"workspace", h.home.Workspaces()}, {"snapshot", h.home.Snapshots()}, {"volume", h.home.Volumes()}, {"base", h.home.Bases()}, {"setup", h.home.Setups()},
		{"removed", h.home.Removed()}, {"tenant", h.home.Tenants()},
	} {
		entries, err := os.ReadDir(kind.dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usage, err
		}
		for _, e := range entries {
			if kind.name == "tenant" && names.CheckTenant(e.Name()) != nil {
				continue
			}
			own, shared := tally{}.add(filepath.Join(kind.dir, e.Name())).sums()
			usage.Items = append(usage.Items, api.UsageItem{Kind: kind.name, Name: e.Name(), OwnBytes: own, SharedBytes: shared})
		}
	}
	all := tally{}.add(string(h.home))
	usage.StateBytes = all.total()
	usage.CacheBytes = all.add(string(h.cache)).total() - usage.StateBytes
	var err error
	usage.FreeBytes, err = host.FreeDisk(string(h.home))
	return usage, err
}

// Prune deletes what can be made again, what crashes left behind, and the disks
// and checkpoints of removed workspaces. It never deletes a listed workspace or another snapshot.
func (h *housekeeping) Prune(ctx context.Context) (api.Pruned, error) {
	used := func() int64 { return tally{}.add(string(h.home)).add(string(h.cache)).total() }
	before := used()
	h.pool.Drain()
	purgeErr := h.purgeRemoved(ctx, "a prune", func(removedWorkspace) bool { return true })
	h.containment.sweepSecrets()
	_, err := templates.Prune(h.cache)
	err = errors.Join(purgeErr, err, os.RemoveAll(h.cache.Features()), gitsync.Prune(h.cache.Mirrors()), fault.At("pruning"), h.warm.Prune(), h.drivers.Prune(ctx), h.tidyCrashed(ctx), h.machines.Sweep(),
		h.stores.host.Tidy(func(fs.FileInfo) bool { return true }))
	return api.Pruned{FreedBytes: max(before-used(), 0)}, err
}

func (h *housekeeping) tidyCrashed(ctx context.Context) error {
	all, err := h.names()
	for _, name := range all {
		// One that is busy has no leftovers, or is about to tidy them itself.
		_, release, busy := h.locks.lockUnless(ctx, name, func() bool { return true })
		if busy != nil {
			continue
		}
		if running, lockErr := supervisorapi.Running(h.home.Workspace(name)); lockErr == nil && !running {
			err = errors.Join(err, machine.Tidy(h.home.Workspace(name)))
		}
		release()
	}
	return err
}
