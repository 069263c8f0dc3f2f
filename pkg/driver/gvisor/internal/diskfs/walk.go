package diskfs

import (
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

func (d *dentry) searchableBy(creds *auth.Credentials) error {
	if !d.inode.isDir() {
		return linuxerr.ENOTDIR
	}
	return d.inode.allows(creds, vfs.MayExec)
}

// step resolves the next component of a path from the directory d. The errors
// of rp tell the kernel to go on in another mount or from the root.
func (d *dentry) step(ctx context.Context, rp *vfs.ResolvingPath) (*dentry, error) {
	err := d.searchableBy(rp.Credentials())
	if err != nil {
		return nil, err
	}
	next := d
	switch name := rp.Component(); name {
	case ".":
	case "..":
		var atRoot bool
		if atRoot, err = rp.CheckRoot(ctx, &d.vfsd); err == nil && !atRoot && d.parent != nil {
			next, err = d.parent, rp.CheckMount(ctx, &d.parent.vfsd)
		}
	default:
		if next, err = d.child(name); err == nil {
			err = rp.CheckMount(ctx, &next.vfsd)
		}
	}
	if err != nil {
		return nil, err
	}
	if next.inode.fileType == linux.S_IFLNK && rp.ShouldFollowSymlink() {
		target, err := d.inode.fs.store.Readlink(next.inode.ino)
		if err != nil {
			return nil, guestError(err)
		}
		_, err = rp.HandleSymlink(target)
		return d, err
	}
	rp.Advance()
	return next, nil
}

// walkToParent resolves all but the last component.
func walkToParent(ctx context.Context, rp *vfs.ResolvingPath, d *dentry) (_ *dentry, err error) {
	for !rp.Final() {
		if d, err = d.step(ctx, rp); err != nil {
			return nil, err
		}
	}
	if !d.inode.isDir() {
		return nil, linuxerr.ENOTDIR
	}
	return d, nil
}

func walk(ctx context.Context, rp *vfs.ResolvingPath) (d *dentry, err error) {
	for d = dentryOf(rp.Start()); !rp.Done(); {
		if d, err = d.step(ctx, rp); err != nil {
			return nil, err
		}
	}
	if rp.MustBeDir() && !d.inode.isDir() {
		return nil, linuxerr.ENOTDIR
	}
	return d, nil
}

// at runs use on what a path names, holding a reference but no lock. An empty
// path takes no lock at all, because /proc gives one under the kernel's own.
func (fs *filesystem) at(ctx context.Context, rp *vfs.ResolvingPath, use func(*dentry) error) error {
	locked := !rp.Done()
	if locked {
		fs.mu.Lock()
	}
	d, err := walk(ctx, rp)
	if err == nil {
		d.IncRef()
		defer d.DecRef(ctx)
	}
	if locked {
		fs.unlock(ctx)
	}
	if err != nil {
		return err
	}
	return use(d)
}

// inParent runs use, under the lock, on the directory that has a path's last component.
func (fs *filesystem) inParent(ctx context.Context, rp *vfs.ResolvingPath, use func(dir *dentry, name string) error) error {
	fs.mu.Lock()
	defer fs.unlock(ctx)
	dir, err := walkToParent(ctx, rp, dentryOf(rp.Start()))
	if err != nil {
		return err
	}
	return use(dir, rp.Component())
}

func writing(mount *vfs.Mount, change func() error) error {
	if err := mount.CheckBeginWrite(); err != nil {
		return err
	}
	defer mount.EndWrite()
	return change()
}

func (fs *filesystem) AccessAt(ctx context.Context, rp *vfs.ResolvingPath, creds *auth.Credentials, access vfs.AccessTypes) error {
	return fs.at(ctx, rp, func(d *dentry) error {
		if err := d.inode.allows(creds, access); err != nil {
			return err
		}
		return vfs.CheckMountAccess(rp, access, linux.FileMode(d.inode.fileType))
	})
}

func (fs *filesystem) GetDentryAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.GetDentryOptions) (found *vfs.Dentry, err error) {
	err = fs.at(ctx, rp, func(d *dentry) error {
		if opts.CheckSearchable {
			if err := d.searchableBy(rp.Credentials()); err != nil {
				return err
			}
		}
		d.IncRef()
		found = &d.vfsd
		return nil
	})
	return found, err
}

func (fs *filesystem) GetParentDentryAt(ctx context.Context, rp *vfs.ResolvingPath) (found *vfs.Dentry, err error) {
	err = fs.inParent(ctx, rp, func(dir *dentry, _ string) error {
		dir.IncRef()
		found = &dir.vfsd
		return nil
	})
	return found, err
}

func (fs *filesystem) ReadlinkAt(ctx context.Context, rp *vfs.ResolvingPath) (target string, err error) {
	err = fs.at(ctx, rp, func(d *dentry) error {
		target, err = fs.store.Readlink(d.inode.ino)
		return guestError(err)
	})
	return target, err
}

func (fs *filesystem) StatAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.StatOptions) (stat linux.Statx, err error) {
	err = fs.at(ctx, rp, func(d *dentry) error {
		stat, err = d.inode.stat()
		rp.AddMountRootAttr(&d.vfsd, &stat)
		return err
	})
	return stat, err
}

func (fs *filesystem) StatFSAt(ctx context.Context, rp *vfs.ResolvingPath) (stat linux.Statfs, err error) {
	err = fs.at(ctx, rp, func(*dentry) error {
		stat = fs.statFS()
		return nil
	})
	return stat, err
}

func (fs *filesystem) SetStatAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.SetStatOptions) error {
	return fs.at(ctx, rp, func(d *dentry) error {
		err := writing(rp.Mount(), func() error { return d.inode.setStat(ctx, rp.Credentials(), &opts) })
		if events := vfs.InotifyEventFromStatMask(opts.Stat.Mask); err == nil && events != 0 {
			d.InotifyWithParent(ctx, events, 0, vfs.InodeEvent)
		}
		return err
	})
}

func (fs *filesystem) BoundEndpointAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.BoundEndpointOptions) (endpoint transport.BoundEndpoint, err error) {
	err = fs.at(ctx, rp, func(d *dentry) error {
		if err := d.inode.allows(rp.Credentials(), vfs.MayWrite); err != nil {
			return err
		}
		// It was set before the name could be found, and never changes.
		if endpoint = d.inode.endpoint; endpoint == nil {
			return linuxerr.ECONNREFUSED
		}
		return nil
	})
	return endpoint, err
}
