package jail

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// rootLimits leave room for an initramfs. Memory is used only for what is written.
const rootLimits = "size=512m,nr_inodes=256,mode=0700"

// site is where the root is put together. It covers a directory of the host, so that none need be made for it.
const site = "/dev"

// makeRoot replaces the root by one that holds only files. It opens that, and the device of any that is served.
func makeRoot(files []File) (fds []int, _ *setupError) {
	sources := make([]*os.File, len(files))
	for i, f := range files {
		var err error
		switch f.Access {
		case Link:
		case Served:
			// The kernel wants it opened in the user namespace of the mount.
			sources[i], err = os.OpenFile("/dev/fuse", os.O_RDWR, 0)
		case Copy:
			sources[i], err = os.Open(f.Source)
		default:
			sources[i], err = os.OpenFile(f.Source, unix.O_PATH, 0)
		}
		if err != nil {
			return nil, &setupError{f.step(), err}
		}
		defer sources[i].Close()
	}
	if err := unix.Mount("jail", site, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, rootLimits); err != nil {
		return nil, &setupError{stepNamespaces, fmt.Errorf("mount a tmpfs: %w", err)}
	}
	for i, f := range files {
		err := f.place(sources[i])
		if err == nil && f.Access == Served {
			var device int
			device, err = unix.FcntlInt(sources[i].Fd(), unix.F_DUPFD_CLOEXEC, 0)
			fds = append(fds, device)
		}
		if err != nil {
			return nil, &setupError{f.step(), fmt.Errorf("mount %s: %w", cmp.Or(f.Source, f.Path), err)}
		}
	}
	root, err := pivot()
	if err != nil {
		return nil, &setupError{stepNamespaces, err}
	}
	return append([]int{root}, fds...), nil
}

func (f File) step() step {
	if f.Access == Served {
		return stepFUSE
	}
	return stepFiles
}

func (f File) place(source *os.File) error {
	target := filepath.Join(site, f.Path)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	switch f.Access {
	case Link:
		return os.Symlink(f.Source, target)
	case Served:
		options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", source.Fd())
		return errors.Join(os.Mkdir(target, 0o700), unix.Mount("sbx", target, "fuse", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options))
	case Copy:
		own, err := os.Create(target)
		if err != nil {
			return err
		}
		_, err = io.Copy(own, source)
		return errors.Join(err, own.Close())
	}
	return bind(source, target, f.Access)
}

func pivot() (root int, _ error) {
	if err := unix.Chdir(site); err != nil {
		return 0, err
	}
	// This stacks the old root on the new one, from where it is taken off.
	if err := unix.PivotRoot(".", "."); err != nil {
		return 0, fmt.Errorf("pivot_root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return 0, fmt.Errorf("drop the host's root: %w", err)
	}
	return unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
}

func bind(source *os.File, target string, access Access) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o700)
	} else {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", source.Fd()), target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if info.IsDir() && access != Write {
		// Before Linux 5.12, what is mounted further down has only its own permissions to protect it.
		_ = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	var st unix.Statfs_t
	if err := unix.Statfs(target, &st); err != nil {
		return err
	}
	// A user namespace may add restrictions to a mount but not lift the host's.
	// These three have the same values for statfs as for mount.
	flags := uintptr(st.Flags) & (unix.MS_RDONLY | unix.MS_NODEV | unix.MS_NOEXEC)
	flags |= map[Access]uintptr{
		Read:  unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_RDONLY,
		Write: unix.MS_NODEV | unix.MS_NOEXEC,
		Run:   unix.MS_NODEV | unix.MS_RDONLY,
		// A device is still written to. Its node's owner and mode are not.
		Device: unix.MS_NOEXEC | unix.MS_RDONLY,
	}[access]
	return unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_NOSUID|flags, "")
}
