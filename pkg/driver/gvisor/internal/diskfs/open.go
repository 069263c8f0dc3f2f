package diskfs

import (
	"strconv"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/internal/store"
)

func (fs *filesystem) OpenAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	fs.mu.Lock()
	d, created, err := findOrCreate(ctx, rp, &opts)
	if err == nil {
		defer d.DecRef(ctx)
		if i := d.inode; i.fileType == linux.S_IFIFO && i.pipe == nil {
			i.pipe = pipe.NewVFSPipe(true, pipe.DefaultPipeSize)
		}
	}
	fs.unlock(ctx)
	if err != nil {
		return nil, err
	}
	return d.open(ctx, rp, &opts, created)
}

// findOrCreate returns a reference.
func findOrCreate(ctx context.Context, rp *vfs.ResolvingPath, opts *vfs.OpenOptions) (d *dentry, created bool, err error) {
	if opts.Flags&linux.O_CREAT != 0 {
		d, created, err = walkCreating(ctx, rp, opts)
	} else {
		d, err = walk(ctx, rp)
	}
	if err != nil {
		return nil, false, err
	}
	if opts.Flags&linux.O_TMPFILE == 0 {
		d.IncRef()
		return d, created, nil
	}
	file, err := d.createRegular(ctx, rp, "", opts)
	if err != nil {
		return nil, false, err
	}
	file.inode.linkable = opts.Flags&linux.O_EXCL == 0
	file.place(d, "#"+strconv.FormatUint(file.inode.ino, 10))
	file.IncRef()
	file.markDeleted(ctx)
	return file, true, nil
}

func (d *dentry) createRegular(ctx context.Context, rp *vfs.ResolvingPath, name string, opts *vfs.OpenOptions) (file *dentry, err error) {
	err = writing(rp.Mount(), func() error {
		file, err = d.create(ctx, rp.Credentials(), name, store.Attr{Mode: linux.S_IFREG | uint32(opts.Mode)}, "")
		return err
	})
	return file, err
}

// walkCreating is walk for O_CREAT, which makes the target of a dangling link.
func walkCreating(ctx context.Context, rp *vfs.ResolvingPath, opts *vfs.OpenOptions) (d *dentry, created bool, err error) {
	exclusive := opts.Flags&linux.O_EXCL != 0
	for d = dentryOf(rp.Start()); !rp.Done(); {
		if d, err = walkToParent(ctx, rp, d); err != nil {
			return nil, false, err
		}
		if err := d.searchableBy(rp.Credentials()); err != nil {
			return nil, false, err
		}
		name := rp.Component()
		if dots := name == "." || name == ".."; dots && exclusive {
			break
		} else if dots || rp.MustBeDir() {
			return nil, false, linuxerr.EISDIR
		}
		if _, err = d.child(name); linuxerr.Equals(linuxerr.ENOENT, err) {
			d, err = d.createRegular(ctx, rp, name, opts)
			return d, true, err
		}
		if err == nil && exclusive {
			break
		}
		if d, err = d.step(ctx, rp); err != nil {
			return nil, false, err
		}
	}
	if exclusive {
		return nil, false, linuxerr.EEXIST
	}
	return d, false, nil
}

func (d *dentry) open(ctx context.Context, rp *vfs.ResolvingPath, opts *vfs.OpenOptions, created bool) (*vfs.FileDescription, error) {
	i, access := d.inode, vfs.AccessTypesForOpenFlags(opts)
	if err := vfs.CheckOpenFileType(linux.FileMode(i.fileType), opts); err != nil {
		return nil, err
	}
	if opts.FileExec && !i.isRegular() {
		return nil, linuxerr.EACCES
	}
	a, err := i.attr()
	if err == nil && !created {
		if err = a.allows(rp.Credentials(), access); err == nil {
			err = rp.CheckOpenExistingFile(ctx, &d.vfsd, a.mode(), false, opts)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case opts.FileExec && i.writers.Load() > 0:
		return nil, linuxerr.ETXTBSY
	case (i.fileType == linux.S_IFCHR || i.fileType == linux.S_IFBLK) && rp.Mount().Options().Flags.NoDev:
		return nil, linuxerr.EACCES
	case opts.Flags&linux.O_NOATIME != 0 && !vfs.CanActAsOwner(rp.Credentials(), a.uid()):
		return nil, linuxerr.EPERM
	case opts.Flags&linux.O_DIRECT != 0 && i.isDir():
		return nil, linuxerr.EINVAL
	}
	switch i.fileType {
	case linux.S_IFREG:
		f := &file{}
		if err := f.init(f, rp, d, opts.Flags); err != nil {
			return nil, err
		}
		if f.vfsfd.IsWritable() {
			i.writers.Add(1)
		}
		if created {
			f.vfsfd.SetCreated()
		} else if opts.Flags&linux.O_TRUNC != 0 {
			empty := vfs.SetStatOptions{Stat: linux.Statx{Mask: linux.STATX_SIZE}}
			// The kernel tells the watchers, after it has told them of the opening.
			if err := writing(rp.Mount(), func() error { return i.setStat(ctx, rp.Credentials(), &empty) }); err != nil {
				f.vfsfd.DecRef(ctx)
				return nil, err
			}
		}
		return &f.vfsfd, nil
	case linux.S_IFDIR:
		f := &directory{}
		if err := f.init(f, rp, d, opts.Flags); err != nil {
			return nil, err
		}
		return &f.vfsfd, nil
	case linux.S_IFIFO:
		fifoOpens.Lock()
		defer fifoOpens.Unlock()
		return i.pipe.Open(&fifoWait{Context: ctx}, rp.Mount(), &d.vfsd, opts.Flags, &i.locks)
	case linux.S_IFCHR:
		return rp.VirtualFilesystem().OpenDeviceSpecialFile(ctx, rp.Mount(), &d.vfsd, vfs.CharDevice, a.Major, a.Minor, opts)
	}
	return nil, linuxerr.ENXIO
}

// description is what an open file and an open directory have in common.
type description struct {
	vfs.FileDescriptionDefaultImpl
	vfs.DentryMetadataFileDescriptionImpl
	vfs.LockFD
	vfsfd vfs.FileDescription
}

func (f *description) init(impl vfs.FileDescriptionImpl, rp *vfs.ResolvingPath, d *dentry, flags uint32) error {
	f.Init(&d.inode.locks)
	return f.vfsfd.Init(impl, flags, rp.Credentials(), rp.Mount(), &d.vfsd,
		&vfs.FileDescriptionOptions{AllowDirectIO: true, UseDentryMetadata: true})
}

func (f *description) inode() *inode           { return dentryOf(f.vfsfd.Dentry()).inode }
func (f *description) Release(context.Context) {}

func (f *description) Sync(ctx context.Context, _ vfs.SyncOptions) error {
	return f.inode().fs.Sync(ctx)
}

// Stat is for the callers that go round the kernel's file description.
func (f *description) Stat(context.Context, vfs.StatOptions) (linux.Statx, error) {
	return f.inode().stat()
}
