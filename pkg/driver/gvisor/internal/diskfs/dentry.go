package diskfs

import (
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// maxLookups bounds the cache of dentries that nothing refers to.
const maxLookups = 20000

// A dentry is a name that has been looked up. It stays in its parent's
// children until it is pruned or deleted. A deleted one holds a reference to
// its parent instead.
type dentry struct {
	vfsd     vfs.Dentry
	inode    *inode
	parent   *dentry
	name     string
	children map[string]*dentry
	refs     atomicbitops.Int64
	deleted  atomicbitops.Bool
	// forgotten says that the dentry no longer counts for its inode.
	forgotten bool
}

func (fs *filesystem) newDentry(ino uint64, fileType uint32) *dentry {
	i := fs.inodes[ino]
	if i == nil {
		i = &inode{fs: fs, ino: ino, fileType: fileType}
		fs.inodes[ino] = i
	}
	i.dentries++
	fs.lookups++
	d := &dentry{inode: i}
	d.vfsd.Init(d)
	return d
}

func dentryOf(d *vfs.Dentry) *dentry { return d.Impl().(*dentry) }

// adopt puts child under d. The caller has taken it from where it was.
func (d *dentry) adopt(child *dentry, name string) {
	if d.children == nil {
		d.children = map[string]*dentry{}
	}
	d.children[name] = child
	child.place(d, name)
}

func (d *dentry) place(parent *dentry, name string) {
	fs := d.inode.fs
	fs.ancestryMu.Lock()
	defer fs.ancestryMu.Unlock()
	d.parent, d.name = parent, name
}

// child looks a name up in the directory d.
func (d *dentry) child(name string) (*dentry, error) {
	if child := d.children[name]; child != nil {
		return child, nil
	}
	fs := d.inode.fs
	e, err := fs.store.Lookup(d.inode.ino, name)
	if err != nil {
		return nil, d.inode.guestError(err)
	}
	child := fs.newDentry(e.Ino, e.Type)
	// The name is a part of a path that may be long.
	d.adopt(child, strings.Clone(name))
	return child, nil
}

// markDeleted follows the removal of d's name from the store.
func (d *dentry) markDeleted(ctx context.Context) {
	if d.parent.children[d.name] == d {
		delete(d.parent.children, d.name)
	}
	d.parent.IncRef()
	d.IncRef()
	d.deleted.Store(true)
	d.DecRef(ctx)
}

func (d *dentry) IncRef() { d.refs.Add(1) }

func (d *dentry) TryIncRef() bool {
	for {
		refs := d.refs.Load()
		if refs <= 0 {
			return false
		}
		if d.refs.CompareAndSwap(refs, refs+1) {
			return true
		}
	}
}

// DecRef is called under all sorts of locks, so it never waits for the file
// system's. Whoever has that one finishes the work.
func (d *dentry) DecRef(ctx context.Context) {
	if d.refs.Add(-1) > 0 || !d.deleted.Load() {
		return
	}
	fs := d.inode.fs
	fs.ancestryMu.Lock()
	fs.dropped = append(fs.dropped, d)
	fs.ancestryMu.Unlock()
	if fs.mu.TryLock() {
		fs.unlock(ctx)
	}
}

// unlock releases mu, after the housekeeping that needs it.
func (fs *filesystem) unlock(ctx context.Context) {
	for {
		fs.ancestryMu.Lock()
		dropped := fs.dropped
		if fs.dropped = nil; len(dropped) == 0 {
			break
		}
		fs.ancestryMu.Unlock()
		for _, d := range dropped {
			if !d.forgotten && d.refs.Load() == 0 {
				d.forget()
				d.inode.releaseIfOrphan(ctx)
				d.parent.DecRef(ctx)
			}
		}
	}
	if fs.lookups > maxLookups {
		fs.prune()
	}
	// In this order, a DecRef that comes too late for the loop finds mu free.
	fs.mu.Unlock()
	fs.ancestryMu.Unlock()
}

func (d *dentry) forget() {
	d.forgotten = true
	i := d.inode
	if i.dentries--; i.dentries == 0 && !i.pinned() {
		delete(i.fs.inodes, i.ino)
	}
}

func (fs *filesystem) DrainDentryCache(ctx context.Context) error {
	fs.mu.Lock()
	defer fs.unlock(ctx)
	fs.prune()
	return nil
}

// prune forgets all that the store can say again.
func (fs *filesystem) prune() {
	fs.lookups = 0
	// A guest can nest directories as deep as it likes, so this does not recurse.
	all := []*dentry{fs.root}
	for next := 0; next < len(all); next++ {
		for _, child := range all[next].children {
			all = append(all, child)
		}
	}
	for next := len(all) - 1; next > 0; next-- {
		if d := all[next]; d.refs.Load() == 0 && len(d.children) == 0 && !d.inode.pinned() {
			if delete(d.parent.children, d.name); len(d.parent.children) == 0 {
				d.parent.children = nil
			}
			d.forget()
		}
	}
}

func (d *dentry) InotifyWithParent(ctx context.Context, events, cookie uint32, et vfs.EventType) {
	if d.inode.isDir() {
		events |= linux.IN_ISDIR
	}
	fs := d.inode.fs
	fs.ancestryMu.RLock()
	parent, name := d.parent, d.name
	fs.ancestryMu.RUnlock()
	if parent != nil {
		parent.inode.watches.Notify(ctx, name, events, cookie, et, d.deleted.Load())
	}
	d.inode.watches.Notify(ctx, "", events, cookie, et, d.deleted.Load())
}

func (d *dentry) Watches() *vfs.Watches         { return &d.inode.watches }
func (d *dentry) OnZeroWatches(context.Context) {}
func (d *dentry) WriteCount() *vfs.WriteCount   { return &d.inode.executing }

// LandlockSlot has none to give, since the guest's kernel runs without Landlock.
func (d *dentry) LandlockSlot() vfs.LandlockSlot { return nil }

func (fs *filesystem) WalkAncestors(from *vfs.Dentry, visit func(*vfs.Dentry) bool) {
	fs.ancestryMu.RLock()
	defer fs.ancestryMu.RUnlock()
	for d := dentryOf(from); d != nil && visit(&d.vfsd); {
		d = d.parent
	}
}

// within reports whether d is top or lies under it.
func (d *dentry) within(top *vfs.Dentry) bool {
	for ; d != nil; d = d.parent {
		if &d.vfsd == top {
			return true
		}
	}
	return false
}

func (fs *filesystem) IsDescendant(root, vd vfs.VirtualDentry) bool {
	fs.ancestryMu.RLock()
	defer fs.ancestryMu.RUnlock()
	return dentryOf(vd.Dentry()).within(root.Dentry())
}

func (fs *filesystem) PrependPath(_ context.Context, root, vd vfs.VirtualDentry, b *fspath.Builder) error {
	fs.ancestryMu.RLock()
	defer fs.ancestryMu.RUnlock()
	mount := vd.Mount()
	for d := dentryOf(vd.Dentry()); ; d = d.parent {
		switch {
		case mount == root.Mount() && &d.vfsd == root.Dentry():
			return vfs.PrependPathAtVFSRootError{}
		case mount != nil && &d.vfsd == mount.Root():
			return nil
		case d.parent == nil:
			return vfs.PrependPathAtNonMountRootError{}
		}
		b.PrependComponent(d.name)
	}
}
