package diskfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel/auth"
	"gvisor.dev/gvisor/pkg/sentry/limits"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/usermem"
)

type outcome struct{ got, want error }

func expect(t *testing.T, outcomes []outcome) {
	t.Helper()
	for i, o := range outcomes {
		if !errors.Is(errno(o.got), o.want) {
			t.Errorf("case %d gave %v, want %v", i, o.got, o.want)
		}
	}
}

func TestPathsStayWhereOpenat2Asks(t *testing.T) {
	g := newGuest(t)
	link := func(target, path string) error { return g.vfs.SymlinkAt(g, g.creds, g.at(path), target) }
	must(t, g.mkdir("jail", 0o755), link("/outside", "jail/absolute"), link("../outside", "jail/up"), link("inside", "jail/near"), link("/made", "jail/dangling"))
	g.create("outside", 0)
	g.create("jail/inside", 0)
	jail, err := g.open("jail", linux.O_PATH)
	must(t, err)
	open := func(path string, flags uint32, resolve uint64) error {
		at := g.through(path)
		if at.Start, at.ResolveFlags = jail.VirtualDentry(), resolve; resolve != linux.RESOLVE_NO_SYMLINKS {
			at.Root = at.Start
		}
		return second(g.vfs.OpenAt(g, g.creds, at, &vfs.OpenOptions{Flags: flags}))
	}
	expect(t, []outcome{
		{open("near", 0, linux.RESOLVE_BENEATH), nil},
		{open(".", linux.O_TMPFILE|linux.O_DIRECTORY|linux.O_RDWR, linux.RESOLVE_BENEATH), nil},
		{open("../outside", 0, linux.RESOLVE_BENEATH), unix.EXDEV},
		{open("up", 0, linux.RESOLVE_BENEATH), unix.EXDEV},
		{open("absolute", 0, linux.RESOLVE_BENEATH), unix.EXDEV},
		{open("dangling", linux.O_CREAT, linux.RESOLVE_BENEATH), unix.EXDEV},
		{open("..", linux.O_CREAT, linux.RESOLVE_IN_ROOT), unix.EISDIR},
		{open("up", 0, linux.RESOLVE_IN_ROOT), unix.ENOENT},
		{open("../../inside", 0, linux.RESOLVE_IN_ROOT), nil},
		{open("dangling", linux.O_CREAT, linux.RESOLVE_IN_ROOT), nil},
		{second(g.open("jail/made", 0)), nil},
		{second(g.open("made", 0)), unix.ENOENT},
		{open("near", 0, linux.RESOLVE_NO_SYMLINKS), unix.ELOOP},
		{open("near", linux.O_CREAT, linux.RESOLVE_NO_SYMLINKS), unix.ELOOP},
	})
}

func TestARunningProgramCannotBeChangedByAnyName(t *testing.T) {
	g := newGuest(t)
	g.create("program", 9).DecRef(g)
	must(t, g.vfs.LinkAt(g, g.creds, g.at("program"), g.at("twin")))
	running, err := g.open("program", 0)
	must(t, err)
	running.DenyWriteAccess()
	g.fds = append(g.fds, running)
	g.restore()
	expect(t, []outcome{
		{second(g.open("twin", linux.O_WRONLY)), unix.ETXTBSY},
		{second(g.open("twin", linux.O_TRUNC)), unix.ETXTBSY},
		{g.setStat("twin", linux.Statx{Mask: linux.STATX_SIZE}), unix.ETXTBSY},
		{g.chmod("twin", 0o700), nil},
	})
	g.fds[0].AllowWriteAccess()
	must(t, second(g.open("twin", linux.O_WRONLY)))
}

func TestAFileThatIsOpenForWritingCannotBeRun(t *testing.T) {
	g := newGuest(t)
	g.fds = append(g.fds, g.create("program", 9))
	must(t, g.chmod("program", 0o755), second(g.open("program", linux.O_RDONLY)))
	g.restore()
	run := func() error {
		return second(g.vfs.OpenAt(g, g.creds, g.at("program"), &vfs.OpenOptions{FileExec: true}))
	}
	expect(t, []outcome{{run(), unix.ETXTBSY}})
	g.fds[0].DecRef(g)
	must(t, run())
}

func TestNodevKeepsDevicesShut(t *testing.T) {
	g := newGuest(t)
	must(t, g.vfs.MknodAt(g, g.creds, g.at("device"), &vfs.MknodOptions{Mode: linux.S_IFCHR | 0o666, DevMajor: 1}))
	expect(t, []outcome{
		{second(g.open("device", 0)), unix.ENXIO}, // This kernel has no drivers.
		{g.vfs.RemountAt(g, g.creds, g.at("/"), &vfs.MountOptions{Flags: vfs.MountFlags{NoDev: true}}), nil},
		{second(g.open("device", 0)), unix.EACCES},
	})
}

func TestPermissionsGoByTheFileSystemIDs(t *testing.T) {
	g := newGuest(t)
	must(t, g.mkdir("tmp", 0o1777), g.mkdir("group", 0o777), g.chmod("group", 0o2777), g.mkdir("closed", 0o700))
	g.create("tmp/roots", 0)
	must(t, g.chmod("tmp/roots", 0o644))
	u := g.user(1000)
	u.creds.FilesystemKUID, u.creds.FilesystemKGID = 7, 8
	if u.create("tmp/mine", 0); g.stat("tmp/mine").UID != 7 || g.stat("tmp/mine").GID != 8 {
		t.Errorf("a new file is %+v", g.stat("tmp/mine"))
	}
	mknod := func(path string, mode linux.FileMode, major uint32) error {
		return u.vfs.MknodAt(u, u.creds, u.at(path), &vfs.MknodOptions{Mode: mode, DevMajor: major})
	}
	expect(t, []outcome{
		{second(u.open("closed/any", 0)), unix.EACCES},
		{second(u.open("new", linux.O_CREAT)), unix.EACCES},
		{second(u.open("tmp/roots", linux.O_WRONLY)), unix.EACCES},
		{second(u.open("tmp/roots", linux.O_NOATIME)), unix.EPERM},
		{second(u.open("tmp/mine", linux.O_NOATIME)), nil},
		{second(g.user(1000).open("tmp/mine", 0)), unix.EACCES},
		{u.chmod("tmp/roots", 0o666), unix.EPERM},
		{u.vfs.UnlinkAt(u, u.creds, u.at("tmp/roots")), unix.EPERM},
		{u.vfs.LinkAt(u, u.creds, u.at("tmp/roots"), u.at("tmp/pinned")), unix.EPERM},
		{mknod("tmp/device", linux.S_IFCHR, 1), unix.EPERM},
		{mknod("tmp/whiteout", linux.S_IFCHR, 0), nil},
		{mknod("group/program", linux.S_IFREG|0o2750, 0), nil},
	})
	if program := g.stat("group/program"); program.GID != 0 || program.Mode&0o7777 != 0o750 {
		t.Errorf("in another's setgid directory, a program got %o and the group %d", program.Mode, program.GID)
	}
	if must(t, u.chmod("group/program", 0o2750)); g.stat("group/program").Mode&linux.S_ISGID != 0 {
		t.Error("chmod gave setgid to a group that the user is not in")
	}
}

func TestCapabilitiesGivenInAUserNamespaceCountOnlyThere(t *testing.T) {
	const name, netRaw = linux.XATTR_SECURITY_CAPABILITY, "\x00\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	g := newGuest(t)
	g.create("roots", 0)
	g.create("file", 0)
	must(t, g.setStat("file", linux.Statx{Mask: linux.STATX_UID | linux.STATX_GID, UID: 1000, GID: 1000}))
	user := g.user(1000)
	ns, err := user.creds.NewChildUserNamespace()
	ids := []auth.IDMapEntry{{FirstParentID: 1000, Length: 1}}
	must(t, err, ns.SetUIDMap(g, ids), ns.SetGIDMap(g, ids))
	inside := g.as(auth.NewUserCredentials(1000, 1000, nil, &auth.TaskCapabilities{PermittedCaps: auth.AllCapabilities, EffectiveCaps: auth.AllCapabilities}, ns))
	set := func(g *guest, path, value string) error {
		return g.vfs.SetXattrAt(g, g.creds, g.at(path), &vfs.SetXattrOptions{Name: name, Value: value})
	}
	expect(t, []outcome{
		{set(user, "file", netRaw), unix.EPERM},
		{set(inside, "roots", netRaw), unix.EPERM},
		{set(g, "file", "nonsense"), unix.EINVAL},
		{set(inside, "file", netRaw), nil},
		{user.vfs.RemoveXattrAt(user, user.creds, user.at("file"), name), unix.EPERM},
	})
	there, err := g.vfs.GetXattrAt(inside, inside.creds, g.at("file"), &vfs.GetXattrOptions{Name: name, Size: uint64(len(netRaw))})
	outside, outsideErr := g.vfs.GetXattrAt(g, g.creds, g.at("file"), &vfs.GetXattrOptions{Name: name})
	if must(t, err, outsideErr); there != netRaw || len(outside) != 24 || binary.LittleEndian.Uint32([]byte(outside[20:])) != 1000 {
		t.Errorf("they are %q inside and %q outside", there, outside)
	}
}

func TestExtendedAttributes(t *testing.T) {
	g := newGuest(t)
	g.create("file", 0)
	must(t, g.chmod("file", 0o644), g.vfs.SymlinkAt(g, g.creds, g.at("link"), "file"))
	user := g.user(1000)
	set := func(g *guest, path, name string, flags uint32) error {
		return g.vfs.SetXattrAt(g, g.creds, g.at(path), &vfs.SetXattrOptions{Name: name, Value: "value", Flags: flags})
	}
	get := func(g *guest, name string, size uint64) error {
		return second(g.vfs.GetXattrAt(g, g.creds, g.at("file"), &vfs.GetXattrOptions{Name: name, Size: size}))
	}
	expect(t, []outcome{
		{set(g, "file", "user.a", linux.XATTR_REPLACE), unix.ENODATA},
		{set(g, "file", "user.a", 0), nil},
		{set(g, "file", "user.a", linux.XATTR_CREATE), unix.EEXIST},
		{set(g, "file", "trusted.a", 0), nil},
		{set(g, "file", "user", 0), unix.EOPNOTSUPP},
		{set(g, "file", "user.", 0), unix.EINVAL},
		{set(g, "file", linux.XATTR_NAME_POSIX_ACL_ACCESS, 0), unix.EOPNOTSUPP},
		{set(g, "link", "user.a", 0), unix.EPERM},
		{set(user, "file", "user.a", 0), unix.EACCES},
		{get(user, "user.a", 5), nil},
		{get(user, "user.a", 4), unix.ERANGE},
		{get(user, "trusted.a", 0), unix.ENODATA},
	})
	if names, err := g.vfs.ListXattrAt(user, user.creds, g.at("file"), 0); !slices.Equal(names, []string{"user.a"}) {
		t.Errorf("a user sees %q (%v)", names, err)
	}
}

func TestWatchersHearOfEachChangeOnce(t *testing.T) {
	g := newGuest(t)
	g.create("a", 9).DecRef(g)
	inotify, err := vfs.NewInotifyFD(g, g.vfs, linux.O_NONBLOCK)
	must(t, err)
	inotify.Impl().(*vfs.Inotify).AddWatch(g.root.Dentry(), linux.IN_ALL_EVENTS)
	g.fds = append(g.fds, inotify)
	g.restore()
	fd, err := g.open("a", linux.O_WRONLY|linux.O_TRUNC)
	must(t, err, g.chmod("a", 0o644), fd.Allocate(g, 0, 0, 1))
	fd.DecRef(g)
	must(t, g.vfs.RenameAt(g, g.creds, g.at("a"), g.at("b"), &vfs.RenameOptions{}), g.vfs.UnlinkAt(g, g.creds, g.at("b")), g.mkdir("c", 0o755))
	b := make([]byte, 4096)
	n, err := g.fds[0].Read(g, usermem.BytesIOSequence(b), vfs.ReadOptions{})
	must(t, err)
	var got []string
	event := func(name byte, mask uint32) string { return fmt.Sprintf("%c %x", name, mask) }
	for b = b[:n]; len(b) > 0; b = b[unix.SizeofInotifyEvent+b[12]:] {
		got = append(got, event(b[unix.SizeofInotifyEvent], binary.NativeEndian.Uint32(b[4:])))
	}
	if want := []string{
		event('a', linux.IN_OPEN), event('a', linux.IN_MODIFY), event('a', linux.IN_ATTRIB), event('a', linux.IN_MODIFY), event('a', linux.IN_CLOSE_WRITE),
		event('a', linux.IN_MOVED_FROM), event('b', linux.IN_MOVED_TO), event('b', linux.IN_DELETE), event('c', linux.IN_CREATE|linux.IN_ISDIR),
	}; !slices.Equal(got, want) {
		t.Errorf("the events were %q, want %q", got, want)
	}
}

func TestTheFileSizeLimitHoldsBackOnlyGrowth(t *testing.T) {
	g := newGuest(t)
	fd := g.create("file", 100)
	g.limits.SetUnchecked(limits.FileSize, limits.Limit{})
	expect(t, []outcome{
		{g.truncate(fd, 101), errno(linuxerr.ErrExceedsFileSizeLimit)},
		{fd.Allocate(g, 0, 0, 101), errno(linuxerr.ErrExceedsFileSizeLimit)},
		{fd.Allocate(g, linux.FALLOC_FL_KEEP_SIZE, 0, 101), nil},
		{g.truncate(fd, 50), nil},
		{second(g.open("file", linux.O_WRONLY|linux.O_TRUNC)), nil},
	})
}

func TestFallocateTakesAndGivesBackRoom(t *testing.T) {
	const keep = linux.FALLOC_FL_KEEP_SIZE
	g := newGuest(t)
	fd := g.create("file", 0)
	has := func(size, pages uint64) {
		t.Helper()
		if stat := g.stat("file"); stat.Size != size || stat.Blocks*512 != pages*page {
			t.Fatalf("the file has %d bytes in %d pages, want %d in %d", stat.Size, stat.Blocks*512/page, size, pages)
		}
	}
	must(t, fd.Allocate(g, keep, 0, 1000*page))
	has(0, 1000)
	must(t, fd.Allocate(g, 0, 0, 900*page))
	has(900*page, 1000)
	must(t, fd.Sync(g))
	before := g.hostBytes()
	must(t, fd.Allocate(g, linux.FALLOC_FL_PUNCH_HOLE|keep, 1, 801*page), fd.Sync(g))
	if has(900*page, 200); before-g.hostBytes() < 790*page {
		t.Errorf("the host got back %d bytes", before-g.hostBytes())
	}
	must(t, g.truncate(fd, 900*page))
	has(900*page, 100)
	expect(t, []outcome{
		{fd.Allocate(g, linux.FALLOC_FL_PUNCH_HOLE, 0, 1), unix.EOPNOTSUPP},
		{fd.Allocate(g, linux.FALLOC_FL_COLLAPSE_RANGE, 0, page), unix.EOPNOTSUPP},
		{fd.Allocate(g, keep, 1<<62, 1<<62), unix.EFBIG},
		{fd.Allocate(g, 0, 0, 2*diskBytes), unix.ENOSPC},
	})
}

func TestRenamingToAnotherMountIsACrossDeviceError(t *testing.T) {
	g := newGuest(t)
	g.create("file", 0)
	other, err := Mount(g, g.vfs, "other", newGuest(t).store, true)
	must(t, err, g.mkdir("other", 0o755), g.vfs.ConnectMountAt(g, g.creds, other, g.at("other")))
	expect(t, []outcome{
		{g.vfs.RenameAt(g, g.creds, g.at("file"), g.at("other/file"), &vfs.RenameOptions{}), unix.EXDEV},
		{g.mkdir("other/new", 0o755), unix.EROFS},
		{g.vfs.RmdirAt(g, g.creds, g.at("other")), unix.EBUSY},
	})
}
