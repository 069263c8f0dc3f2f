// Package pty is the guest's pseudo-terminals, in place of gVisor's devpts.
//
// That one lacks flow control, timed reads, most line editing, the job control
// of reads and writes, and the end of file after a hang-up. This one puts
// package linedisc behind files, and leaves sessions to gVisor's kernel.
//
// A terminal's lock comes before those of the kernel's sessions. It is not held to send a signal or to wake a waiter.
package pty

import (
	"maps"
	"slices"
	"strconv"
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/kernfs"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

const (
	// Name is the type of the file system.
	Name = "devpts"
	// maxTerminals is Linux's default for kernel.pty.max.
	maxTerminals = 4096
	// The directory and ptmx have the inode numbers before this.
	firstTerminalIno = 3
)

// FilesystemType makes a set of terminals of its own for each mount, as Linux does.
type FilesystemType struct{}

func (*FilesystemType) Name() string            { return Name }
func (*FilesystemType) Release(context.Context) {}

func (fsType *FilesystemType) GetFilesystem(ctx context.Context, vfsObj *vfs.VirtualFilesystem, creds *auth.Credentials, _ string, opts vfs.GetFilesystemOptions) (*vfs.Filesystem, *vfs.Dentry, error) {
	dir := &directory{uid: auth.NoID, gid: auth.NoID, mode: 0o600, limit: maxTerminals, terminals: map[uint32]*terminal{}}
	ptmxMode, err := dir.parseOptions(creds.UserNamespace, opts.Data)
	if err != nil {
		return nil, nil, err
	}
	fs := &filesystem{options: opts.Data}
	if fs.devMinor, err = vfsObj.GetAnonBlockDevMinor(); err != nil {
		return nil, nil, err
	}
	fs.VFSFilesystem().Init(vfsObj, fsType, fs)
	dir.InodeAttrs.Init(ctx, creds, linux.UNNAMED_MAJOR, fs.devMinor, 1, linux.ModeDirectory|0o755)
	dir.Init(kernfs.OrderedChildrenOptions{})
	ptmx := &node{dir: dir}
	ptmx.Init(ctx, creds, linux.UNNAMED_MAJOR, fs.devMinor, 2, linux.ModeCharacterDevice|ptmxMode)
	dir.Populate(map[string]kernfs.Inode{"ptmx": ptmx})
	root := new(kernfs.Dentry)
	root.InitRoot(&fs.Filesystem, dir)
	return fs.VFSFilesystem(), root.VFSDentry(), nil
}

func (dir *directory) parseOptions(users *auth.UserNamespace, options string) (ptmxMode linux.FileMode, err error) {
	for name, text := range vfs.GenericParseMountOptions(options) {
		base := 10
		if name == "mode" || name == "ptmxmode" {
			base = 8
		}
		value, err := strconv.ParseUint(text, base, 32)
		ok := err == nil
		switch name {
		case "newinstance":
			ok = true
		case "mode":
			dir.mode = linux.FileMode(value).Permissions()
		case "ptmxmode":
			ptmxMode = linux.FileMode(value).Permissions()
		case "max":
			dir.limit = min(uint32(value), maxTerminals)
		case "uid":
			dir.uid = users.MapToKUID(auth.UID(value))
			ok = ok && dir.uid.Ok()
		case "gid":
			dir.gid = users.MapToKGID(auth.GID(value))
			ok = ok && dir.gid.Ok()
		default:
			ok = false
		}
		if !ok {
			return 0, linuxerr.EINVAL
		}
	}
	return ptmxMode, nil
}

type filesystem struct {
	kernfs.Filesystem
	devMinor uint32
	options  string
}

func (fs *filesystem) MountOptions() string { return fs.options }

func (fs *filesystem) Release(ctx context.Context) {
	fs.VFSFilesystem().VirtualFilesystem().PutAnonBlockDevMinor(fs.devMinor)
	fs.Filesystem.Release(ctx)
}

// inode is what the directory and the devices in it have in common.
type inode struct {
	kernfs.InodeAttrs
	kernfs.InodeWatches
	kernfs.InodeNoopRefCount
	kernfs.InodeNotAnonymous
	kernfs.InodeNotSymlink
	kernfs.InodeFSOwned
	locks vfs.FileLocks
}

func (*inode) StatFS(context.Context, *vfs.Filesystem) (linux.Statfs, error) {
	return vfs.GenericStatFS(linux.DEVPTS_SUPER_MAGIC), nil
}

type directory struct {
	inode
	kernfs.InodeAlwaysValid
	kernfs.InodeDirectoryNoNewChildren
	kernfs.OrderedChildren

	// These are for new terminals. Without an owner, one belongs to whoever opens it.
	uid   auth.KUID
	gid   auth.KGID
	mode  linux.FileMode
	limit uint32

	mu sync.Mutex
	// terminals keeps a number until both ends are closed, so that no old reader meets a new terminal.
	terminals map[uint32]*terminal
}

func (dir *directory) Open(_ context.Context, rp *vfs.ResolvingPath, d *kernfs.Dentry, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	file, err := kernfs.NewGenericDirectoryFD(rp.Mount(), d, rp.Credentials(), &dir.OrderedChildren, &dir.locks, &opts,
		kernfs.GenericDirectoryFDOptions{SeekEnd: kernfs.SeekEndStaticEntries})
	if err != nil {
		return nil, err
	}
	return file.VFSFileDescription(), nil
}

func (dir *directory) Lookup(ctx context.Context, name string) (kernfs.Inode, error) {
	number, err := strconv.ParseUint(name, 10, 32)
	if err != nil || strconv.FormatUint(number, 10) != name {
		return dir.OrderedChildren.Lookup(ctx, name)
	}
	dir.mu.Lock()
	defer dir.mu.Unlock()
	if t := dir.terminals[uint32(number)]; t != nil && !t.masterClosed.Load() {
		return t.node, nil
	}
	return nil, linuxerr.ENOENT
}

// IterDirents takes a terminal's number for its place in the listing, so that none is skipped when another closes.
func (dir *directory) IterDirents(_ context.Context, _ *vfs.Mount, cb vfs.IterDirentsCallback, offset, first int64) (int64, error) {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	base := offset - first
	for _, number := range slices.Sorted(maps.Keys(dir.terminals)) {
		if t := dir.terminals[number]; int64(number) >= first && !t.masterClosed.Load() {
			entry := vfs.Dirent{Name: strconv.Itoa(int(number)), Type: linux.DT_CHR, Ino: t.node.Ino(), NextOff: base + int64(number) + 1}
			if err := cb.Handle(entry); err != nil {
				return offset, err
			}
			offset = entry.NextOff
		}
	}
	return offset, nil
}

// add makes a terminal with the lowest number that is free.
func (dir *directory) add(ctx context.Context, creds *auth.Credentials) (*terminal, error) {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	var number uint32
	for dir.terminals[number] != nil {
		number++
	}
	if number >= dir.limit {
		return nil, linuxerr.ENOSPC
	}
	uid, gid := creds.FilesystemKUID, creds.FilesystemKGID
	if dir.uid.Ok() {
		uid = dir.uid
	}
	if dir.gid.Ok() {
		gid = dir.gid
	}
	t := newTerminal(number)
	t.node = &node{dir: dir, terminal: t}
	t.node.InitWithIDs(ctx, uid, gid, linux.UNNAMED_MAJOR, dir.DevMinor(), firstTerminalIno+uint64(number), linux.ModeCharacterDevice|dir.mode)
	dir.terminals[number] = t
	return t, nil
}

func (dir *directory) remove(t *terminal) {
	dir.mu.Lock()
	defer dir.mu.Unlock()
	if dir.terminals[t.tty.Index()] == t {
		delete(dir.terminals, t.tty.Index())
	}
}

// A node is a terminal's replica, or without a terminal, ptmx.
type node struct {
	inode
	kernfs.InodeNotDirectory
	dir      *directory
	terminal *terminal
}

func (n *node) Valid(context.Context, *kernfs.Dentry, string) bool {
	return n.terminal == nil || !n.terminal.masterClosed.Load()
}

func (n *node) Stat(ctx context.Context, fs *vfs.Filesystem, opts vfs.StatOptions) (linux.Statx, error) {
	stat, err := n.InodeAttrs.Stat(ctx, fs, opts)
	stat.Blksize, stat.RdevMajor, stat.RdevMinor = 1024, linux.TTYAUX_MAJOR, linux.PTMX_MINOR
	if n.terminal != nil {
		stat.RdevMajor, stat.RdevMinor = linux.UNIX98_PTY_REPLICA_MAJOR, n.terminal.tty.Index()
	}
	return stat, err
}

func (n *node) Open(ctx context.Context, rp *vfs.ResolvingPath, d *kernfs.Dentry, opts vfs.OpenOptions) (*vfs.FileDescription, error) {
	if n.terminal != nil {
		return n.terminal.OpenTTY(ctx, rp.Mount(), d.VFSDentry(), opts)
	}
	t, err := n.dir.add(ctx, rp.Credentials())
	if err != nil {
		return nil, err
	}
	m := &master{file{terminal: t}}
	if err := m.init(ctx, m, &n.locks, rp.Mount(), d.VFSDentry(), opts); err != nil {
		n.dir.remove(t)
		return nil, err
	}
	return &m.vfsfd, nil
}
