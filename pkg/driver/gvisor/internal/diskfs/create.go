package diskfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/internal/store"
)

// newName runs add if the last component of a path is free and may be made.
func (fs *filesystem) newName(ctx context.Context, rp *vfs.ResolvingPath, isDir bool, add func(dir *dentry, name string) error) error {
	return fs.inParent(ctx, rp, func(dir *dentry, name string) error {
		if err := dir.searchableBy(rp.Credentials()); err != nil {
			return err
		}
		switch _, err := dir.child(name); {
		case err == nil, name == ".", name == "..":
			return linuxerr.EEXIST
		case !linuxerr.Equals(linuxerr.ENOENT, err), !isDir && rp.MustBeDir():
			return err
		}
		return writing(rp.Mount(), func() error { return add(dir, name) })
	})
}

// create makes a file in the directory d, with no name if name is empty.
// Of a it takes the mode and the device.
func (d *dentry) create(ctx context.Context, creds *auth.Credentials, name string, a store.Attr, target string) (*dentry, error) {
	fs := d.inode.fs
	dir, err := d.inode.attr()
	if err != nil {
		return nil, err
	}
	if err := dir.allows(creds, vfs.MayWrite|vfs.MayExec); err != nil {
		return nil, err
	}
	a.UID, a.GID = uint32(creds.FilesystemKUID), uint32(creds.FilesystemKGID)
	if dir.Mode&linux.S_ISGID != 0 {
		if a.GID = dir.GID; a.IsDir() {
			a.Mode |= linux.S_ISGID
		} else if vfs.ShouldClearSGID(creds, linux.FileMode(a.Mode), dir.uid(), dir.gid()) {
			// Linux spares a file that its group may not run, but decides that before the umask is applied.
			a.Mode &^= linux.S_ISGID
		}
	}
	now := fs.now()
	a.Atime, a.Mtime, a.Ctime = now, now, now
	ino, err := fs.store.Create(d.inode.ino, name, a, target)
	if err != nil {
		return nil, guestError(err)
	}
	child := fs.newDentry(ino, a.Type())
	if name != "" {
		d.adopt(child, name)
		d.notify(ctx, child, linux.IN_CREATE)
	}
	return child, nil
}

// notify tells the watchers of the directory d what became of a name in it.
func (d *dentry) notify(ctx context.Context, child *dentry, event uint32) {
	if child.inode.isDir() {
		event |= linux.IN_ISDIR
	}
	d.inode.watches.Notify(ctx, child.name, event, 0, vfs.InodeEvent, event&linux.IN_DELETE != 0)
}

func (fs *filesystem) MkdirAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.MkdirOptions) error {
	return fs.newName(ctx, rp, true, func(dir *dentry, name string) error {
		_, err := dir.create(ctx, rp.Credentials(), name, store.Attr{Mode: linux.S_IFDIR | uint32(opts.Mode)&0o7777}, "")
		return err
	})
}

func (fs *filesystem) SymlinkAt(ctx context.Context, rp *vfs.ResolvingPath, target string) error {
	return fs.newName(ctx, rp, false, func(dir *dentry, name string) error {
		_, err := dir.create(ctx, rp.Credentials(), name, store.Attr{Mode: linux.S_IFLNK | 0o777}, target)
		return err
	})
}

func (fs *filesystem) MknodAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.MknodOptions) error {
	return fs.newName(ctx, rp, false, func(dir *dentry, name string) error {
		a := store.Attr{Mode: uint32(opts.Mode)}
		switch a.Type() {
		case linux.S_IFREG, linux.S_IFIFO, linux.S_IFSOCK:
		case linux.S_IFCHR, linux.S_IFBLK:
			if err := vfs.CheckMknodCapability(rp.Credentials(), &opts); err != nil {
				return err
			}
			a.Major, a.Minor = opts.DevMajor, opts.DevMinor
		default:
			return linuxerr.EINVAL
		}
		child, err := dir.create(ctx, rp.Credentials(), name, a, "")
		if err == nil {
			child.inode.endpoint = opts.Endpoint
		}
		return err
	})
}

func (fs *filesystem) LinkAt(ctx context.Context, rp *vfs.ResolvingPath, old vfs.VirtualDentry) error {
	return fs.newName(ctx, rp, false, func(dir *dentry, name string) error {
		if rp.Mount() != old.Mount() {
			return linuxerr.EXDEV
		}
		i, creds := dentryOf(old.Dentry()).inode, rp.Credentials()
		a, err := i.attr()
		if err != nil {
			return err
		}
		if err := vfs.MayLink(creds, a.mode(), nil, a.uid(), a.gid()); err != nil {
			return err
		}
		if err := dir.inode.allows(creds, vfs.MayWrite); err != nil {
			return err
		}
		if a.Links == 0 && !i.linkable && !i.isDir() {
			return linuxerr.ENOENT
		}
		if err := fs.store.Link(dir.inode.ino, name, i.ino, fs.now()); err != nil {
			return guestError(err)
		}
		i.linkable = false
		child := fs.newDentry(i.ino, i.fileType)
		dir.adopt(child, name)
		i.watches.Notify(ctx, "", linux.IN_ATTRIB, 0, vfs.InodeEvent, false)
		dir.notify(ctx, child, linux.IN_CREATE)
		return nil
	})
}
