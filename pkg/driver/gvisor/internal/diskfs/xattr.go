package diskfs

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// allowsXattr refuses access control lists, which the kernel would not enforce.
func (i *inode) allowsXattr(creds *auth.Credentials, access vfs.AccessTypes, name string) error {
	a, err := i.attr()
	if err != nil {
		return err
	}
	if err := vfs.CheckXattrPermissions(creds, access, a.mode(), a.uid(), name); err != nil {
		return err
	}
	switch name[:strings.IndexByte(name, '.')+1] {
	case linux.XATTR_USER_PREFIX:
		if err := a.allows(creds, access); err != nil {
			return err
		}
	case linux.XATTR_SECURITY_PREFIX:
		// File capabilities confer privilege, so owning the file is not enough.
		if access.MayWrite() && !creds.HasCapabilityOnFile(linux.CAP_SETFCAP, a.uid(), a.gid()) {
			return linuxerr.EPERM
		}
	case linux.XATTR_TRUSTED_PREFIX:
	default:
		return linuxerr.EOPNOTSUPP
	}
	if strings.IndexByte(name, '.') == len(name)-1 {
		return linuxerr.EINVAL
	}
	return nil
}

// dropCapabilities comes before a change of contents or owner, even root's.
func (i *inode) dropCapabilities() error {
	err := i.fs.store.RemoveXattr(i.ino, linux.XATTR_SECURITY_CAPABILITY, i.fs.now())
	if errors.Is(err, unix.ENODATA) {
		return nil
	}
	return guestError(err)
}

func (fs *filesystem) ListXattrAt(ctx context.Context, rp *vfs.ResolvingPath, size uint64) (names []string, err error) {
	err = fs.at(ctx, rp, func(d *dentry) error {
		all, err := fs.store.Xattrs(d.inode.ino)
		var length uint64
		for name := range all {
			if !strings.HasPrefix(name, linux.XATTR_TRUSTED_PREFIX) || rp.Credentials().HasRootCapability(linux.CAP_SYS_ADMIN) {
				names, length = append(names, name), length+uint64(len(name))+1
			}
		}
		if slices.Sort(names); size != 0 && length > size {
			return linuxerr.ERANGE
		}
		return guestError(err)
	})
	return names, err
}

func (fs *filesystem) GetXattrAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.GetXattrOptions) (value string, err error) {
	err = fs.at(ctx, rp, func(d *dentry) error {
		if err := d.inode.allowsXattr(rp.Credentials(), vfs.MayRead, opts.Name); err != nil {
			return err
		}
		all, err := fs.store.Xattrs(d.inode.ino)
		var found bool
		switch value, found = all[opts.Name]; {
		case err != nil:
			return guestError(err)
		case !found:
			return linuxerr.ENODATA
		case opts.Name == linux.XATTR_SECURITY_CAPABILITY && !opts.RawCapability:
			value, err = auth.FixupVfsCapDataOnGet(rp.Credentials(), value)
		}
		if err == nil && opts.Size != 0 && uint64(len(value)) > opts.Size {
			return linuxerr.ERANGE
		}
		return err
	})
	return value, err
}

func (fs *filesystem) SetXattrAt(ctx context.Context, rp *vfs.ResolvingPath, opts vfs.SetXattrOptions) error {
	return fs.changeXattr(ctx, rp, opts.Name, func(i *inode) error {
		if opts.Name == linux.XATTR_SECURITY_CAPABILITY {
			// Capabilities that are given in a user namespace must count only there.
			a, err := i.attr()
			if err == nil {
				opts.Value, err = auth.FixupVfsCapDataOnSet(rp.Credentials(), opts.Value, a.uid(), a.gid())
			}
			if err != nil {
				return err
			}
		}
		return guestError(fs.store.SetXattr(i.ino, opts.Name, opts.Value, opts.Flags, fs.now()))
	})
}

func (fs *filesystem) RemoveXattrAt(ctx context.Context, rp *vfs.ResolvingPath, name string) error {
	return fs.changeXattr(ctx, rp, name, func(i *inode) error { return guestError(fs.store.RemoveXattr(i.ino, name, fs.now())) })
}

func (fs *filesystem) changeXattr(ctx context.Context, rp *vfs.ResolvingPath, name string, change func(*inode) error) error {
	return fs.at(ctx, rp, func(d *dentry) error {
		return writing(rp.Mount(), func() error {
			if err := d.inode.allowsXattr(rp.Credentials(), vfs.MayWrite, name); err != nil {
				return err
			}
			if err := change(d.inode); err != nil {
				return err
			}
			d.InotifyWithParent(ctx, linux.IN_ATTRIB, 0, vfs.InodeEvent)
			return nil
		})
	})
}

func (fs *filesystem) GetPosixACLAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.ACLType) (*vfs.PosixACL, error) {
	return nil, fs.at(ctx, rp, func(*dentry) error { return nil })
}

func (fs *filesystem) SetPosixACLAt(ctx context.Context, rp *vfs.ResolvingPath, _ vfs.ACLType, _ *vfs.PosixACL, _ bool) (*vfs.PosixACL, linux.FileMode, error) {
	return nil, 0, fs.at(ctx, rp, func(*dentry) error { return linuxerr.EOPNOTSUPP })
}
