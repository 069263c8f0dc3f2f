package sentry

import (
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	gvisorerrors "gvisor.dev/gvisor/pkg/errors"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fd"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"

	"sbx/internal/proto/gitindex"
	"sbx/internal/proto/untar"
)

// unpack extracts the archive on the pipe, if there is one, into an empty
// directory. Requests are served one at a time, so no save sees its open files.
func (s *sandbox) unpack(dir string, pipe []int) error {
	var archive io.ReadCloser
	if len(pipe) > 0 {
		archive = fd.New(pipe[0])
		defer archive.Close()
	}
	// The supervisor's context would make these anew for each write.
	creds := auth.NewRootCredentials(s.kernel.RootUserNamespace())
	ctx := context.WithValue(s.kernel.SupervisorContext(), limits.CtxLimits, limits.NewLimitSet())
	g := &guestFiles{ctx: auth.ContextWithCredentials(ctx, creds), vfs: s.kernel.VFS(), creds: creds, open: map[int]*vfs.FileDescription{}}
	if g.root = vfs.RootFromContext(ctx); !g.root.Ok() {
		return errors.New("the guest has ended")
	}
	defer g.release()
	target, stat, err := g.openTarget(dir)
	if err != nil || archive == nil {
		return err
	}
	// Files that start with the right owner need no change of it.
	creds.FilesystemKUID, creds.FilesystemKGID = auth.KUID(stat.UID), auth.KGID(stat.GID)
	if err := untar.Into(g, target, dir, archive, int(stat.UID), int(stat.GID), func() error { return g.restamp(target) }); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, archive)
	return err
}

// guestFiles is an [untar.System] on the kernel's own interface to the guest's files.
type guestFiles struct {
	ctx   context.Context
	vfs   *vfs.VirtualFilesystem
	creds *auth.Credentials
	root  vfs.VirtualDentry
	// open is by descriptor, which counts from 1. 0 stands for root.
	open map[int]*vfs.FileDescription
	last int
}

func (g *guestFiles) release() {
	for fd := range g.open {
		g.Close(fd)
	}
	g.root.DecRef(g.ctx)
}

// openTarget takes only a directory that the agent would give to the default user.
func (g *guestFiles) openTarget(dir string) (fd int, stat linux.Statx, err error) {
	for name := range strings.SplitSeq(path.Clean(dir)[1:], "/") {
		if fd, err = g.OpenDirectory(fd, name); err != nil {
			return 0, stat, err
		}
	}
	if fd, err = g.openAt(fd, ".", linux.O_DIRECTORY, 0); err != nil {
		return 0, stat, err
	}
	if stat, err = g.stat(fd, ""); err != nil {
		return 0, stat, err
	}
	if stat.Mode&linux.ModeSticky != 0 {
		return 0, stat, errors.New("the directory is shared")
	}
	return fd, stat, g.open[fd].IterDirents(g.ctx, vfs.IterDirentsCallbackFunc(func(entry vfs.Dirent) error {
		if entry.Name == "." || entry.Name == ".." {
			return nil
		}
		return linuxerr.ENOTEMPTY
	}))
}

func errno(err error) error {
	if known, ok := errors.AsType[*gvisorerrors.Error](err); ok {
		return linuxerr.ToUnix(known)
	}
	return err
}

func (g *guestFiles) at(parent int, name string) *vfs.PathOperation {
	start := g.root
	if parent != 0 {
		start = g.open[parent].VirtualDentry()
	}
	return &vfs.PathOperation{Root: g.root, Start: start, Path: fspath.Parse(name)}
}

func (g *guestFiles) openAt(parent int, name string, flags, mode uint32) (int, error) {
	file, err := g.vfs.OpenAt(g.ctx, g.creds, g.at(parent, name), &vfs.OpenOptions{Flags: flags | linux.O_NOFOLLOW, Mode: linux.FileMode(mode)})
	if err != nil {
		return -1, errno(err)
	}
	g.last++
	g.open[g.last] = file
	return g.last, nil
}

func (g *guestFiles) stat(parent int, name string) (linux.Statx, error) {
	stat, err := g.vfs.StatAt(g.ctx, g.creds, g.at(parent, name), &vfs.StatOptions{Mask: linux.STATX_BASIC_STATS})
	return stat, errno(err)
}

func (g *guestFiles) setStat(parent int, name string, stat linux.Statx) error {
	return errno(g.vfs.SetStatAt(g.ctx, g.creds, g.at(parent, name), &vfs.SetStatOptions{Stat: stat}))
}

// OpenDirectory stays on the disk. Other file systems may need a task, or wait for the guest.
func (g *guestFiles) OpenDirectory(parent int, name string) (int, error) {
	fd, err := g.openAt(parent, name, linux.O_PATH, 0)
	if err != nil {
		return -1, err
	}
	if g.open[fd].Mount().Filesystem().FilesystemType().Name() != "sbxfs" {
		g.Close(fd)
		return -1, unix.EXDEV
	}
	if stat, err := g.stat(fd, ""); err != nil || stat.Mode&linux.S_IFMT != linux.S_IFDIR {
		g.Close(fd)
		return -1, unix.ENOTDIR
	}
	return fd, nil
}

func (g *guestFiles) Create(parent int, name string, mode uint32) (int, error) {
	return g.openAt(parent, name, linux.O_WRONLY|linux.O_CREAT|linux.O_EXCL, mode)
}

func (g *guestFiles) Write(fd int, p []byte) (int, error) {
	n, err := g.open[fd].Write(g.ctx, usermem.BytesIOSequence(p), vfs.WriteOptions{})
	return int(n), errno(err)
}

func (g *guestFiles) Close(fd int) {
	g.open[fd].DecRef(g.ctx)
	delete(g.open, fd)
}

func (g *guestFiles) Mkdir(parent int, name string, mode uint32) error {
	return errno(g.vfs.MkdirAt(g.ctx, g.creds, g.at(parent, name), &vfs.MkdirOptions{Mode: linux.FileMode(mode)}))
}

func (g *guestFiles) Symlink(target string, parent int, name string) error {
	switch {
	case target == "":
		return unix.ENOENT
	case len(target) >= linux.PATH_MAX:
		return unix.ENAMETOOLONG
	}
	return errno(g.vfs.SymlinkAt(g.ctx, g.creds, g.at(parent, name), target))
}

func (g *guestFiles) Link(sourceParent int, source string, parent int, name string) error {
	return errno(g.vfs.LinkAt(g.ctx, g.creds, g.at(sourceParent, source), g.at(parent, name)))
}

func (g *guestFiles) Unlink(parent int, name string) error {
	return errno(g.vfs.UnlinkAt(g.ctx, g.creds, g.at(parent, name)))
}

func (g *guestFiles) Chown(fd int, name string, uid, gid int) error {
	want := linux.Statx{Mask: linux.STATX_UID | linux.STATX_GID, UID: uint32(uid), GID: uint32(gid)}
	if have, err := g.stat(fd, name); err != nil || have.UID == want.UID && have.GID == want.GID {
		return err
	}
	return g.setStat(fd, name, want)
}

func (g *guestFiles) Chmod(fd int, name string, mode uint32) error {
	return g.setStat(fd, name, linux.Statx{Mask: linux.STATX_MODE, Mode: uint16(mode)})
}

func (g *guestFiles) SetTime(parent int, name string, when time.Time) error {
	t := linux.StatxTimestamp{Sec: when.Unix(), Nsec: uint32(when.Nanosecond())}
	return g.setStat(parent, name, linux.Statx{Mask: linux.STATX_ATIME | linux.STATX_MTIME, Atime: t, Mtime: t})
}

// maxIndex bounds what the kernel holds in memory. A larger index is left as it is, which git copes with.
const maxIndex = 128 << 20

func (g *guestFiles) restamp(root int) error {
	gitDir, err := g.OpenDirectory(root, path.Dir(gitindex.Path))
	if err != nil {
		return err
	}
	defer g.Close(gitDir)
	stat, err := g.stat(gitDir, path.Base(gitindex.Path))
	if err != nil || stat.Mode&linux.S_IFMT != linux.S_IFREG || stat.Size == 0 || stat.Size > maxIndex {
		return err
	}
	fd, err := g.openAt(gitDir, path.Base(gitindex.Path), linux.O_RDWR|linux.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer g.Close(fd)
	index := make([]byte, stat.Size)
	if n, err := g.open[fd].PRead(g.ctx, usermem.BytesIOSequence(index), 0, vfs.ReadOptions{}); n < int64(len(index)) {
		return errors.Join(errno(err), io.ErrUnexpectedEOF)
	}
	changed := gitindex.Stamp(index, func(name string, file *unix.Stat_t) error {
		stat, err := g.stat(root, name)
		*file = unix.Stat_t{
			Dev: unix.Mkdev(stat.DevMajor, stat.DevMinor), Ino: stat.Ino, Uid: stat.UID, Gid: stat.GID, Size: int64(stat.Size),
			Mtim: unix.NsecToTimespec(stat.Mtime.ToNsec()), Ctim: unix.NsecToTimespec(stat.Ctime.ToNsec()),
		}
		return err
	})
	for changed && len(index) > 0 && err == nil {
		var n int
		if n, err = g.Write(fd, index); err == nil {
			index = index[n:]
		}
	}
	return err
}
