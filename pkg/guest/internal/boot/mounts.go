package boot

import (
	"errors"
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/payload"
)

const (
	imageDevice   = "/dev/vda"
	modulesDevice = "/dev/vdb"
	diskDevice    = "/dev/vdc"

	newRoot = "/newroot"

	reserveDir  = "/disk/reserve"
	reserveSize = 1 << 20

	inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func (m mount) do() error {
	if err := os.MkdirAll(m.target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
	}
	return nil
}

func procMount() mount { return mount{"proc", "/proc", "proc", inert, ""} }
func devMount() mount  { return mount{"dev", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"} }

// mountRoot lays the writable disk over the image, and returns the disk's top
// directory.
func mountRoot() (*os.File, error) {
	for _, m := range []mount{
		{imageDevice, "/image", "ext4", unix.MS_RDONLY, ""},
		// The disk is a sparse file, whose inode tables read as zeros anyway.
		{diskDevice, "/disk", "ext4", unix.MS_NOATIME, "noinit_itable,discard"},
	} {
		if err := await(m.source); err != nil {
			return nil, err
		}
		if err := m.do(); err != nil {
			return nil, err
		}
	}
	growDisk()
	for _, dir := range []string{"/disk/upper", "/disk/work"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	releaseReserveIfFull()
	root := mount{"overlay", newRoot, "overlay", unix.MS_NOATIME, "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on,index=on"}
	if err := root.do(); errors.Is(err, unix.ESTALE) {
		return nil, fmt.Errorf("the disk was written over another image than this one: %w", err)
	} else if err != nil {
		return nil, err
	}
	keepReserve()
	return os.Open("/disk")
}

// releaseReserveIfFull makes room for overlayfs, which otherwise falls back to
// read-only, so that nobody could delete anything.
func releaseReserveIfFull() {
	var disk unix.Statfs_t
	if unix.Statfs("/disk", &disk) == nil && (disk.Bavail*uint64(disk.Bsize) < reserveSize || disk.Ffree < 8) {
		_ = os.RemoveAll(reserveDir)
		unix.Sync() // freed blocks can be used only after a commit
	}
}

// keepReserve holds blocks and inodes back for the next boot, as far as there
// are any.
func keepReserve() {
	if os.Mkdir(reserveDir, 0o700) != nil {
		return
	}
	const files = 8
	for i := range files {
		if f, err := os.Create(fmt.Sprint(reserveDir, "/", i)); err == nil {
			_ = unix.Fallocate(int(f.Fd()), 0, 0, reserveSize/files)
			f.Close()
		}
	}
}

// switchRoot moves the new root over the old. After a bare chroot the kernel
// would refuse user namespaces and pivot_root.
func switchRoot() error {
	for _, m := range []mount{
		{payload.Dir, newRoot + payload.Dir, "", unix.MS_BIND, ""},
		{"", newRoot + payload.Dir, "", unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RDONLY, ""},
		{"/proc", newRoot + "/proc", "", unix.MS_MOVE, ""},
		{"/dev", newRoot + "/dev", "", unix.MS_MOVE, ""},
	} {
		if err := m.do(); err != nil {
			return err
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := (mount{".", "/", "", unix.MS_MOVE, ""}).do(); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return fmt.Errorf("enter the root: %w", err)
	}
	return os.Chdir("/")
}

// mountSystem only logs its failures: a guest that has mangled a mount point
// must still boot, so that it can be repaired.
func mountSystem() {
	for _, m := range []mount{
		{"sysfs", "/sys", "sysfs", inert, ""},
		{"cgroup2", "/sys/fs/cgroup", "cgroup2", inert, "nsdelegate"},
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		{"mqueue", "/dev/mqueue", "mqueue", inert, ""},
		{"run", "/run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"},
		{"lock", "/run/lock", "tmpfs", inert, "mode=1777,size=5m"},
		{modulesDevice, "/lib/modules", "ext4", unix.MS_RDONLY, ""},
		// Container runtimes expect the propagation that systemd sets.
		{"", "/", "", unix.MS_REC | unix.MS_SHARED, ""},
	} {
		if err := m.do(); err != nil {
			log.Print(err)
		}
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			log.Print(err)
		}
	}
	// With no udev, nothing else makes the nodes whose opening loads a module.
	_ = os.Mkdir("/dev/net", 0o755)
	for path, minor := range map[string]uint32{"/dev/fuse": 229, "/dev/net/tun": 200} {
		_ = unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(10, minor)))
		_ = os.Chmod(path, 0o666)
	}
	_ = unix.Mknod("/dev/loop-control", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 237)))
}
