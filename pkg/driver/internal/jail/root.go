package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// rootLimits leave room for an initramfs. Memory is used only for what is written.
const rootLimits = "size=512m,nr_inodes=64,mode=0700"

// makeRoot replaces the root by one that holds only files, and opens it.
func makeRoot(files []File) (int, error) {
	// The sources are opened first, so that the new root may cover any
	// directory and needs none made for it on the host.
	const site = "/dev"
	sources := make([]*os.File, len(files))
	for i, f := range files {
		var err error
		if sources[i], err = os.OpenFile(f.Source, unix.O_PATH, 0); err != nil {
			return 0, err
		}
		defer sources[i].Close()
	}
	if err := unix.Mount("jail", site, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, rootLimits); err != nil {
		return 0, fmt.Errorf("mount a tmpfs: %w", err)
	}
	for i, f := range files {
		if err := bind(sources[i], filepath.Join(site, f.Path), f.Access); err != nil {
			return 0, fmt.Errorf("mount %s: %w", f.Source, err)
		}
	}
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
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), os.WriteFile(target, nil, 0o600))
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", source.Fd()), target, "", unix.MS_BIND, ""); err != nil {
		return err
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
