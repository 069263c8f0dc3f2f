// Package diskfs mounts a [store.Store] in gVisor's kernel.
//
// The store has all that is durable. This package has what a kernel keeps in
// memory: permission checks, open files, locks, watches, pipes and mappings.
// Saved memory refers to the store by inode numbers alone.
//
// Locks are taken in this order:
//
//	filesystem.mu
//	  the mount locks of the kernel
//	    filesystem.ancestryMu
//	file.mu
//	  inode.writeMu
//	    the mapping lock of an address space
//	      inode.mapsMu
//	        the page table lock of an address space
//	          inode.dataMu
//	            the store's own
package diskfs

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/ktime"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/internal/store"
)

// magic is the type that statfs reports. It is that of no other file system.
const magic = 0x73627866

type filesystem struct {
	vfsfs vfs.Filesystem
	// source names the store when memory is restored.
	source   string
	clock    ktime.Clock
	devMinor uint32
	store    *store.Store

	// mu guards the tree of dentries and inodes, and orders changes of names.
	mu     sync.Mutex
	root   *dentry
	inodes map[uint64]*inode
	// lookups counts the dentries made since the cache was last pruned.
	lookups int

	// ancestryMu is enough to read a dentry's parent and name. It guards dropped too.
	ancestryMu sync.RWMutex
	// dropped holds deleted dentries that have lost their last reference.
	dropped []*dentry

	layersMu sync.Mutex
	layers   map[uint32]*layerFile
}

// Mount makes a mount of s that is not yet attached anywhere.
func Mount(ctx context.Context, vfsObj *vfs.VirtualFilesystem, source string, s *store.Store, readOnly bool) (*vfs.Mount, error) {
	minor, err := vfsObj.GetAnonBlockDevMinor()
	if err != nil {
		return nil, err
	}
	fs := &filesystem{
		source: source, clock: ktime.RealtimeClockFromContext(ctx), devMinor: minor, store: s,
		inodes: map[uint64]*inode{},
	}
	fs.vfsfs.Init(vfsObj, &fsType{}, fs)
	defer fs.vfsfs.DecRef(ctx)
	fs.root = fs.newDentry(store.RootIno, linux.S_IFDIR)
	return vfsObj.NewDisconnectedMount(&fs.vfsfs, &fs.root.vfsd, &vfs.MountOptions{
		ReadOnly: readOnly, Flags: vfs.MountFlags{NoATime: true},
	}), nil
}

// fsType is not registered with the kernel, so a guest cannot mount it.
type fsType struct{}

func (*fsType) Name() string            { return "sbxfs" }
func (*fsType) Release(context.Context) {}

func (*fsType) GetFilesystem(context.Context, *vfs.VirtualFilesystem, *auth.Credentials, string, vfs.GetFilesystemOptions) (*vfs.Filesystem, *vfs.Dentry, error) {
	return nil, nil, linuxerr.ENODEV
}

func (fs *filesystem) Release(context.Context) {
	fs.vfsfs.VirtualFilesystem().PutAnonBlockDevMinor(fs.devMinor)
}

func (fs *filesystem) MountOptions() string { return "" }

func (fs *filesystem) Sync(ctx context.Context) error {
	ctx.UninterruptibleSleepStart()
	defer ctx.UninterruptibleSleepFinish()
	return guestError(fs.store.Sync())
}

func (fs *filesystem) statFS() linux.Statfs {
	total, free := fs.store.Usage()
	st := vfs.GenericStatFS(magic)
	st.BlockSize, st.FragmentSize, st.NameLength = store.BlockSize, store.BlockSize, store.MaxName
	st.Blocks, st.BlocksFree = uint64(total/store.BlockSize), uint64(free/store.BlockSize)
	st.BlocksAvailable = st.BlocksFree
	// Inodes are made as they are needed, out of the same bytes.
	st.Files, st.FilesFree = uint64(total/256), uint64(free/256)
	return st
}

func (fs *filesystem) now() int64 { return fs.clock.Now().Nanoseconds() }

// guestError turns a failure of the store into one that the kernel knows.
func guestError(err error) error {
	if err == nil {
		return nil
	}
	var errno unix.Errno
	if errors.As(err, &errno) {
		return linuxerr.ErrorFromUnix(errno)
	}
	log.Warningf("disk: %v", err)
	return linuxerr.EIO
}
