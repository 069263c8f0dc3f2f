package diskfs

import (
	"sync"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/socket/unix/transport"
	"gvisor.dev/gvisor/pkg/sentry/vfs"

	"sbx/pkg/driver/internal/store"
)

// An inode is what the kernel holds of a file, for all its names.
type inode struct {
	fs       *filesystem
	ino      uint64
	fileType uint32
	locks    vfs.FileLocks
	watches  vfs.Watches
	// executing makes writers of a running program fail with ETXTBSY.
	executing vfs.WriteCount
	// writers counts the files that are open for writing, which make running it fail likewise.
	writers atomicbitops.Int32
	// reported says that the log has named the file as damaged.
	reported atomicbitops.Bool

	// These are guarded by fs.mu.
	dentries int
	pipe     *pipe.VFSPipe
	endpoint transport.BoundEndpoint
	// linkable says that the file was made by O_TMPFILE and has had no name yet.
	linkable bool

	// writeMu makes each write and each change of attributes one step.
	writeMu sync.Mutex

	mapsMu   sync.Mutex
	mappings memmap.MappingSet

	// dataMu gives the store the exclusion that it asks for.
	dataMu sync.RWMutex
	// mappedBytes is the length of all mappings, and coveredBytes how much of the file they cover.
	// writableBytes is the length of the shared ones that have PROT_WRITE or could be given it.
	mappedBytes, coveredBytes, writableBytes uint64
	// shared says that the file has a mapping that can write to it, and stale
	// that the pages that are mapped have yet to be dropped.
	shared, stale bool
	// pieces counts the runs that were mapped since the last new mapping.
	pieces int
	// sweeps has the length of each stretch that faults moved in order, by its end.
	sweeps map[int64]int64
	// dirty says that a mapping may be writing without faults, and so without changing the times.
	dirty bool
}

func (i *inode) isDir() bool     { return i.fileType == linux.S_IFDIR }
func (i *inode) isRegular() bool { return i.fileType == linux.S_IFREG }

// pinned says that the inode has state that the store does not.
func (i *inode) pinned() bool { return i.endpoint != nil || i.watches.Size() > 0 }

func (i *inode) releaseIfOrphan(ctx context.Context) {
	if i.dentries > 0 {
		return
	}
	if a, err := i.attr(); err != nil || a.Links > 0 {
		return
	}
	delete(i.fs.inodes, i.ino)
	i.watches.HandleDeletion(ctx)
	_ = guestError(i.fs.store.Release(i.ino)) // The next boot releases what is left.
}

// attr is an inode's attributes, with the types that the kernel's checks take.
type attr struct{ store.Attr }

func (a attr) mode() linux.FileMode { return linux.FileMode(a.Mode) }
func (a attr) uid() auth.KUID       { return auth.KUID(a.UID) }
func (a attr) gid() auth.KGID       { return auth.KGID(a.GID) }

func (a attr) allows(creds *auth.Credentials, access vfs.AccessTypes) error {
	return vfs.GenericCheckPermissions(creds, access, a.mode(), nil, a.uid(), a.gid())
}

func (i *inode) attr() (attr, error) {
	a, err := i.fs.store.Stat(i.ino)
	return attr{a}, i.guestError(err)
}

func (i *inode) allows(creds *auth.Credentials, access vfs.AccessTypes) error {
	a, err := i.attr()
	if err != nil {
		return err
	}
	return a.allows(creds, access)
}

func (i *inode) stat() (linux.Statx, error) {
	a, err := i.attr()
	return linux.Statx{
		Mask: linux.STATX_BASIC_STATS, Blksize: store.BlockSize,
		Ino: i.ino, Mode: uint16(a.Mode), Nlink: a.Links, UID: a.UID, GID: a.GID,
		Size: uint64(a.Size), Blocks: uint64(a.Blocks) * (store.BlockSize / 512),
		Atime: timestamp(a.Atime), Mtime: timestamp(a.Mtime), Ctime: timestamp(a.Ctime),
		RdevMajor: a.Major, RdevMinor: a.Minor, DevMajor: linux.UNNAMED_MAJOR, DevMinor: i.fs.devMinor,
	}, err
}

// timestamp rounds down, so that a time before 1970 has a positive fraction.
func timestamp(nanoseconds int64) linux.StatxTimestamp {
	seconds, rest := nanoseconds/1e9, nanoseconds%1e9
	if rest < 0 {
		seconds, rest = seconds-1, rest+1e9
	}
	return linux.StatxTimestamp{Sec: seconds, Nsec: uint32(rest)}
}

// modifiedBy is the edit that goes with a change of contents.
func (i *inode) modifiedBy(creds *auth.Credentials) func(*store.Attr) {
	now := i.fs.now()
	return func(a *store.Attr) {
		a.Mtime, a.Ctime = now, now
		if a.Mode&(linux.S_ISUID|linux.S_ISGID) != 0 && !creds.HasRootCapability(linux.CAP_FSETID) {
			a.Mode = vfs.ClearSUIDAndSGID(a.Mode)
		}
	}
}

func (i *inode) setStat(ctx context.Context, creds *auth.Credentials, opts *vfs.SetStatOptions) error {
	const settable = linux.STATX_MODE | linux.STATX_UID | linux.STATX_GID | linux.STATX_SIZE |
		linux.STATX_ATIME | linux.STATX_MTIME | linux.STATX_CTIME
	want := &opts.Stat
	has := func(field uint32) bool { return want.Mask&field != 0 }
	switch {
	case want.Mask == 0:
		return nil
	case has(^uint32(settable)):
		return linuxerr.EPERM
	case has(linux.STATX_SIZE) && i.isDir():
		return linuxerr.EISDIR
	case has(linux.STATX_SIZE) && !i.isRegular():
		return linuxerr.EINVAL
	}
	i.writeMu.Lock()
	defer i.writeMu.Unlock()
	before, err := i.attr()
	if err != nil {
		return err
	}
	checked := *opts
	if want.Size <= uint64(before.Size) {
		checked.Stat.Mask &^= linux.STATX_SIZE // RLIMIT_FSIZE holds back only growth.
	}
	if err := vfs.CheckSetStat(ctx, creds, &checked, before.mode(), nil, before.uid(), before.gid()); err != nil {
		return err
	}
	if has(linux.STATX_SIZE) {
		if err := i.executing.CheckWrite(); err != nil {
			return err
		}
	}
	if !i.isDir() && (opts.ClearPrivs || has(linux.STATX_SIZE)) {
		if err := i.dropCapabilities(); err != nil {
			return err
		}
	}
	if has(linux.STATX_MTIME) {
		i.clean() // Or munmap would replace the time that was asked for.
	}
	now, modified := i.fs.now(), i.modifiedBy(creds)
	when := func(t linux.StatxTimestamp) int64 {
		if t.Nsec == linux.UTIME_NOW {
			return now
		}
		return t.ToNsecCapped()
	}
	edit := func(a *store.Attr) {
		if a.Ctime = now; has(linux.STATX_SIZE) {
			modified(a)
		}
		if has(linux.STATX_MODE) {
			a.Mode = a.Type() | uint32(checked.Stat.Mode)&^linux.S_IFMT
		}
		if has(linux.STATX_UID) {
			a.UID = want.UID
		}
		if has(linux.STATX_GID) {
			a.GID = want.GID
		}
		if has(linux.STATX_ATIME) {
			a.Atime = when(want.Atime)
		}
		if has(linux.STATX_MTIME) {
			a.Mtime = when(want.Mtime)
		}
		if opts.ClearPrivs && !a.IsDir() && !has(linux.STATX_SIZE) {
			a.Mode = vfs.ClearSUIDAndSGID(a.Mode)
		}
	}
	if has(linux.STATX_SIZE) {
		return i.truncate(before.Size, int64(want.Size), edit)
	}
	return guestError(i.fs.store.SetAttr(i.ino, edit))
}
