package diskfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/refs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// find looks a name up in the directory d for creds.
func (d *dentry) find(creds *auth.Credentials, name string) (*dentry, error) {
	if err := d.searchableBy(creds); err != nil {
		return nil, err
	}
	return d.child(name)
}

// removableBy checks that creds may take the name d out of its directory.
func (d *dentry) removableBy(creds *auth.Credentials) error {
	dir, err := d.parent.inode.attr()
	if err != nil {
		return err
	}
	if err := dir.allows(creds, vfs.MayWrite); err != nil || dir.Mode&linux.S_ISVTX == 0 {
		return err
	}
	a, err := d.inode.attr()
	if err != nil {
		return err
	}
	return vfs.CheckDeleteSticky(creds, dir.mode(), dir.uid(), a.uid(), a.gid())
}

// unmounting is inParent for a change that can take away a mount point of
// another namespace, whose mounts must be released after the lock.
func (fs *filesystem) unmounting(ctx context.Context, rp *vfs.ResolvingPath, change func(dir *dentry, name string, ns *vfs.MountNamespace) ([]refs.RefCounter, error)) error {
	ns := vfs.MountNamespaceFromContext(ctx)
	defer ns.DecRef(ctx)
	var release []refs.RefCounter
	err := fs.inParent(ctx, rp, func(dir *dentry, name string) (err error) {
		release, err = change(dir, name, ns)
		return err
	})
	for _, r := range release {
		r.DecRef(ctx)
	}
	return err
}

func (fs *filesystem) UnlinkAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	return fs.remove(ctx, rp, false)
}

func (fs *filesystem) RmdirAt(ctx context.Context, rp *vfs.ResolvingPath) error {
	return fs.remove(ctx, rp, true)
}

func (fs *filesystem) remove(ctx context.Context, rp *vfs.ResolvingPath, isDir bool) error {
	return fs.unmounting(ctx, rp, func(dir *dentry, name string, ns *vfs.MountNamespace) ([]refs.RefCounter, error) {
		switch {
		case isDir && name == ".":
			return nil, linuxerr.EINVAL
		case isDir && name == "..":
			return nil, linuxerr.ENOTEMPTY
		case name == ".", name == "..":
			return nil, linuxerr.EISDIR
		}
		if err := rp.Mount().CheckBeginWrite(); err != nil {
			return nil, err
		}
		defer rp.Mount().EndWrite()
		child, err := dir.find(rp.Credentials(), name)
		if err == nil {
			err = child.removableBy(rp.Credentials())
		}
		switch {
		case err != nil:
			return nil, err
		case child.inode.isDir() && !isDir:
			return nil, linuxerr.EISDIR
		case !child.inode.isDir() && (isDir || rp.MustBeDir()):
			return nil, linuxerr.ENOTDIR
		}
		vfsObj := rp.VirtualFilesystem()
		if err := vfsObj.PrepareDeleteDentry(ns, &child.vfsd); err != nil {
			return nil, err
		}
		if err := fs.store.Unlink(dir.inode.ino, name, fs.now()); err != nil {
			vfsObj.AbortDeleteDentry(&child.vfsd)
			return nil, guestError(err)
		}
		release := vfsObj.CommitDeleteDentry(ctx, &child.vfsd)
		if !isDir {
			child.inode.watches.Notify(ctx, "", linux.IN_ATTRIB, 0, vfs.InodeEvent, true)
		}
		dir.notify(ctx, child, linux.IN_DELETE)
		child.markDeleted(ctx)
		return release, nil
	})
}

// A move is a rename that has passed the kernel's checks. The store has its own.
type move struct {
	from, to *dentry // to is nil if the new name is free
	toDir    *dentry
	toName   string
	exchange bool
}

func (fs *filesystem) RenameAt(ctx context.Context, rp *vfs.ResolvingPath, oldDir vfs.VirtualDentry, oldName string, opts vfs.RenameOptions) error {
	return fs.unmounting(ctx, rp, func(dir *dentry, name string, ns *vfs.MountNamespace) ([]refs.RefCounter, error) {
		m := move{toDir: dir, toName: name, exchange: opts.Flags == linux.RENAME_EXCHANGE}
		keep := opts.Flags == linux.RENAME_NOREPLACE
		switch {
		case opts.Flags != 0 && !keep && !m.exchange:
			return nil, linuxerr.EINVAL
		case rp.Mount() != oldDir.Mount():
			return nil, linuxerr.EXDEV
		case keep && (name == "." || name == ".."):
			return nil, linuxerr.EEXIST
		case name == ".", name == "..":
			return nil, linuxerr.EBUSY
		}
		if err := rp.Mount().CheckBeginWrite(); err != nil {
			return nil, err
		}
		defer rp.Mount().EndWrite()
		// The order is Linux's, which decides the error when several things are wrong.
		switch err := m.find(rp.Credentials(), dentryOf(oldDir.Dentry()), oldName); {
		case err != nil:
			return nil, err
		case keep && m.to != nil:
			return nil, linuxerr.EEXIST
		case m.exchange && rp.MustBeDir() && !m.to.inode.isDir(),
			!m.from.inode.isDir() && (opts.MustBeDir || rp.MustBeDir() && !m.exchange):
			return nil, linuxerr.ENOTDIR
		case dir.within(&m.from.vfsd), m.exchange && m.from.parent.within(&m.to.vfsd):
			return nil, linuxerr.EINVAL
		case m.to != nil && m.from.parent.within(&m.to.vfsd):
			return nil, linuxerr.ENOTEMPTY
		case m.to != nil && m.to.inode == m.from.inode:
			return nil, nil
		}
		if err := m.allowed(rp.Credentials()); err != nil {
			return nil, err
		}
		return m.do(ctx, rp.VirtualFilesystem(), ns)
	})
}

func (m *move) find(creds *auth.Credentials, fromDir *dentry, fromName string) (err error) {
	if m.from, err = fromDir.find(creds, fromName); err != nil {
		return err
	}
	if m.to, err = m.toDir.find(creds, m.toName); linuxerr.Equals(linuxerr.ENOENT, err) && !m.exchange {
		return nil
	}
	return err
}

func (m *move) allowed(creds *auth.Credentials) error {
	err := m.from.mayMove(creds, m.toDir)
	switch {
	case err != nil:
		return err
	case m.to == nil:
		return m.toDir.inode.allows(creds, vfs.MayWrite)
	case m.exchange:
		return m.to.mayMove(creds, m.from.parent)
	}
	return m.to.removableBy(creds)
}

// mayMove checks that d may leave its directory, and that its ".." may be changed.
func (d *dentry) mayMove(creds *auth.Credentials, to *dentry) error {
	if err := d.removableBy(creds); err != nil || !d.inode.isDir() || d.parent == to {
		return err
	}
	return d.inode.allows(creds, vfs.MayWrite)
}

func (m *move) do(ctx context.Context, vfsObj *vfs.VirtualFilesystem, ns *vfs.MountNamespace) (release []refs.RefCounter, err error) {
	fs, fromDir, fromName := m.from.inode.fs, m.from.parent, m.from.name
	var replaced *vfs.Dentry
	if m.to != nil {
		replaced = &m.to.vfsd
	}
	rename, err := vfsObj.PrepareRenameDentry(ns, &m.from.vfsd, replaced)
	if err != nil {
		return nil, err
	}
	vfsObj.RenameBegin(&rename)
	if err := fs.store.Rename(fromDir.inode.ino, fromName, m.toDir.inode.ino, m.toName, m.exchange, fs.now()); err != nil {
		vfsObj.AbortRenameDentry(&rename, &m.from.vfsd, replaced)
		return nil, guestError(err)
	}
	if m.exchange {
		vfsObj.CommitRenameExchangeDentry(&rename, &m.from.vfsd, replaced)
	} else {
		release = vfsObj.CommitRenameReplaceDentry(ctx, &rename, &m.from.vfsd, replaced)
	}
	delete(fromDir.children, fromName)
	m.from.moveTo(ctx, m.toDir, m.toName)
	if m.exchange {
		m.to.moveTo(ctx, fromDir, fromName)
	} else if m.to != nil {
		m.to.inode.watches.Notify(ctx, "", linux.IN_ATTRIB, 0, vfs.InodeEvent, true)
		m.to.markDeleted(ctx)
	}
	return release, nil
}

func (d *dentry) moveTo(ctx context.Context, dir *dentry, name string) {
	vfs.InotifyRename(ctx, &d.inode.watches, &d.parent.inode.watches, &dir.inode.watches, d.name, name, d.inode.isDir())
	dir.adopt(d, name)
}
