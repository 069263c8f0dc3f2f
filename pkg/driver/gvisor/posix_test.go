package gvisor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// TestOrdinaryFileSystem runs on the host too, which shows that it asks for
// nothing but what Linux does. [TestDisk] runs it in a guest.
func TestOrdinaryFileSystem(t *testing.T) {
	for name, check := range map[string]func(*testing.T){
		"errors": checkErrors, "renames": checkRenames, "nameless files": checkNameless, "holes": checkHoles,
		"mappings": checkMappings, "special files": checkSpecial, "attributes": checkAttributes,
		"watches": checkWatches, "listing": checkListing, "races": checkRaces,
		"mprotect": checkMprotect, "times of mappings": checkMappedTimes, "capabilities": checkCapabilities,
		"punched holes": checkPunching, "sparse mappings": checkSparseMappings,
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			check(t)
		})
	}
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func put(name, text string) error { return os.WriteFile(name, []byte(text), 0o644) }

func holds(t *testing.T, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(name); string(got) != want {
		t.Fatalf("%s holds %.40q (%v), want %.40q", name, got, err, want)
	}
}

func openFD(t *testing.T, name string, flags int) int {
	t.Helper()
	fd, err := unix.Open(name, flags, 0o644)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	return fd
}

func second[T any](_ T, err error) error { return err }

func lstat(t *testing.T, name string) (st unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(name, &st))
	return st
}

func checkErrors(t *testing.T) {
	must(t, os.MkdirAll("full/sub", 0o755), os.Mkdir("empty", 0o755), put("file", ""), os.Symlink("loop", "loop"), os.Symlink("target", "dangling"))
	open := func(name string, flags int) error { return second(unix.Open(name, flags, 0o644)) }
	for i, c := range []struct{ got, want error }{
		{unix.Mkdir("file", 0o755), unix.EEXIST},
		{unix.Mkdir("dangling", 0o755), unix.EEXIST},
		{unix.Mkdir("none/sub", 0o755), unix.ENOENT},
		{unix.Mkdir(strings.Repeat("n", 256), 0o755), unix.ENAMETOOLONG},
		{unix.Rmdir("full"), unix.ENOTEMPTY},
		{unix.Rmdir("file"), unix.ENOTDIR},
		{unix.Rmdir("empty/."), unix.EINVAL},
		{unix.Unlink("empty"), unix.EISDIR},
		{unix.Unlink("file/"), unix.ENOTDIR},
		{unix.Link("empty", "new"), unix.EPERM},
		{unix.Rename("empty", "full"), unix.ENOTEMPTY},
		{unix.Rename("empty", "file"), unix.ENOTDIR},
		{unix.Rename("file", "empty"), unix.EISDIR},
		{unix.Rename("full", "full/sub/in"), unix.EINVAL},
		{unix.Rename("full/sub", "full"), unix.ENOTEMPTY},
		{unix.Rename("file", strings.Repeat("n", 256)), unix.ENAMETOOLONG},
		{unix.Renameat2(unix.AT_FDCWD, "file", unix.AT_FDCWD, "loop", unix.RENAME_NOREPLACE), unix.EEXIST},
		{unix.Renameat2(unix.AT_FDCWD, "file", unix.AT_FDCWD, "none", unix.RENAME_EXCHANGE), unix.ENOENT},
		{open("loop", unix.O_RDONLY), unix.ELOOP},
		{open("dangling", unix.O_RDONLY|unix.O_NOFOLLOW), unix.ELOOP},
		{open("dangling", unix.O_CREAT|unix.O_EXCL), unix.EEXIST},
		{open("empty", unix.O_WRONLY), unix.EISDIR},
		{open("new/", unix.O_CREAT), unix.EISDIR},
		{open("file", unix.O_DIRECTORY), unix.ENOTDIR},
		{open("file/..", unix.O_RDONLY), unix.ENOTDIR},
		{unix.Truncate("empty", 0), unix.EISDIR},
		{second(unix.Readlink("file", make([]byte, 9))), unix.EINVAL},
		{second(unix.Read(openFD(t, "empty", unix.O_RDONLY), make([]byte, 9))), unix.EISDIR},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("case %d gave %v, want %v", i, c.got, c.want)
		}
	}
	must(t, put("dangling", "through"))
	holds(t, "target", "through")
}

func checkRenames(t *testing.T) {
	must(t, os.MkdirAll("a/in", 0o755), os.Mkdir("b", 0o755), put("b/file", "text"), os.Link("b/file", "twin"))
	dir := openFD(t, "a/in", unix.O_RDONLY)
	must(t, unix.Renameat2(unix.AT_FDCWD, "a/in", unix.AT_FDCWD, "b/file", unix.RENAME_EXCHANGE), unix.Rename("twin", "a/in"))
	holds(t, "a/in", "text")
	holds(t, "twin", "text")
	path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", dir))
	if must(t, err); !strings.HasSuffix(path, "/b/file") {
		t.Errorf("the open directory is at %s", path)
	}
	must(t, unix.Rmdir("b/file"))
	if err := unix.Mkdirat(dir, "late", 0o755); !errors.Is(err, unix.ENOENT) {
		t.Errorf("mkdir in a removed directory gave %v", err)
	}
}

func checkNameless(t *testing.T) {
	must(t, put("old", "old"), put("new", "new"))
	old, temporary := openFD(t, "old", unix.O_RDWR), openFD(t, ".", unix.O_TMPFILE|unix.O_RDWR)
	must(t, os.Rename("new", "old"), second(unix.Pwrite(old, []byte("er"), 3)), second(unix.Write(temporary, []byte("named"))))
	holds(t, fmt.Sprint("/proc/self/fd/", old), "older")
	link := func(fd int) error {
		return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, "linked", unix.AT_SYMLINK_FOLLOW)
	}
	if err := link(old); !errors.Is(err, unix.ENOENT) {
		t.Errorf("linking a deleted file gave %v", err)
	}
	must(t, link(temporary))
	holds(t, "linked", "named")
}

func checkHoles(t *testing.T) {
	fd := openFD(t, "sparse", unix.O_CREAT|unix.O_RDWR)
	must(t, second(unix.Pwrite(fd, []byte("far"), 1<<33)))
	data, err := unix.Seek(fd, 0, unix.SEEK_DATA)
	hole, holeErr := unix.Seek(fd, data, unix.SEEK_HOLE)
	if st := lstat(t, "sparse"); data != 1<<33 || hole != 1<<33+3 || st.Blocks > 64 {
		t.Errorf("data at %d (%v), a hole at %d (%v), and %d blocks", data, err, hole, holeErr, st.Blocks)
	}
	must(t, put("cut", "abcdef"), os.Truncate("cut", 2), os.Truncate("cut", 4))
	must(t, second(unix.Write(openFD(t, "cut", unix.O_WRONLY|unix.O_APPEND), []byte("z"))))
	must(t, unix.Fallocate(openFD(t, "cut", unix.O_WRONLY), 0, 0, 6))
	holds(t, "cut", "ab\x00\x00z\x00")
}

func checkPunching(t *testing.T) {
	const keep = unix.FALLOC_FL_KEEP_SIZE
	want := bytes.Repeat([]byte("x"), 1<<20)
	must(t, put("file", string(want)))
	fd, watcher := openFD(t, "file", unix.O_WRONLY), mapFile(t, "file", unix.O_RDONLY, unix.MAP_SHARED)
	if !bytes.Equal(watcher, want) {
		t.Fatal("the mapping differs from the file")
	}
	err := unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE, 10, 10)
	if errors.Is(err, unix.EOPNOTSUPP) && os.Getenv("SBX_TEST_IN_GUEST") == "" {
		t.Skip("NOT TESTED: the host's temporary directory cannot zero a range")
	}
	must(t, err, unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|keep, 5000, 1<<19), unix.Fallocate(fd, keep, 1<<20, 1))
	clear(want[10:20])
	clear(want[5000:][:1<<19])
	if holds(t, "file", string(want)); !bytes.Equal(watcher, want) || lstat(t, "file").Blocks*512 > 3<<18 {
		t.Errorf("the mapping is stale, or the file still has all of its %d blocks", lstat(t, "file").Blocks)
	}
}

func checkSparseMappings(t *testing.T) {
	if os.Getenv("SBX_TEST_IN_GUEST") == "" {
		t.Skip("NOT TESTED on the host, where it depends on the file system")
	}
	const size, stride = 16 << 20, 64 << 10
	must(t, put("file", ""), os.Truncate("file", size))
	b := mapFile(t, "file", unix.O_RDWR, unix.MAP_SHARED)
	for off := 0; off < size; off += stride {
		b[off] = b[off+stride/2] + 1
	}
	if got, want := lstat(t, "file").Blocks*512, int64(size/stride*4096); got != want {
		t.Errorf("the file takes %d bytes, want %d", got, want)
	}
	// The first mapping has holes mapped where the second one writes.
	if mapFile(t, "file", unix.O_RDWR, unix.MAP_SHARED)[stride/2] = 'm'; b[stride/2] != 'm' {
		t.Error("a mapping missed a write")
	}
}

func mapFile(t *testing.T, name string, access, flags int) []byte {
	t.Helper()
	protection := unix.PROT_READ
	if access == unix.O_RDWR || flags == unix.MAP_PRIVATE {
		protection |= unix.PROT_WRITE
	}
	b, err := unix.Mmap(openFD(t, name, access), 0, int(lstat(t, name).Size), protection, flags)
	must(t, err)
	t.Cleanup(func() { _ = unix.Munmap(b) })
	return b
}

// checkMappings uses a hole, which moves when it is written as an old file's blocks do.
func checkMappings(t *testing.T) {
	const size = 1 << 20
	must(t, put("file", ""), os.Truncate("file", size))
	watcher, private := mapFile(t, "file", unix.O_RDONLY, unix.MAP_SHARED), mapFile(t, "file", unix.O_RDONLY, unix.MAP_PRIVATE)
	want := make([]byte, size)
	same := func(b []byte) {
		t.Helper()
		if !bytes.Equal(b, want) {
			t.Fatal("a mapping differs from the file")
		}
	}
	same(watcher)
	private[5000] = 'p'
	copy(want[4000:], strings.Repeat("w", 2000))
	must(t, second(unix.Pwrite(openFD(t, "file", unix.O_WRONLY), want[4000:6000], 4000)))
	same(watcher)
	writer := mapFile(t, "file", unix.O_RDWR, unix.MAP_SHARED)
	same(writer)
	writer[size-1], want[size-1] = 'm', 'm'
	must(t, unix.Msync(writer, unix.MS_SYNC))
	same(watcher)
	// Reading a file into a mapping of itself faults in the middle of the read.
	must(t, second(unix.Pread(openFD(t, "file", unix.O_RDONLY), writer[size/2:][:6000], 0)))
	copy(want[size/2:], want[:6000])
	if holds(t, "file", string(want)); private[5000] != 'p' || private[5001] != 0 {
		t.Error("a private page changed with the file")
	}
	must(t, os.Truncate("file", 4500), os.Truncate("file", size))
	clear(want[4500:])
	same(watcher)
}

func checkMprotect(t *testing.T) {
	const size = 16 << 20
	must(t, put("file", ""), os.Truncate("file", size))
	fd := openFD(t, "file", unix.O_RDWR)
	gone, err := unix.Mmap(fd, 0, size, unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err, unix.Munmap(gone))
	for round := range 2 {
		watcher := mapFile(t, "file", unix.O_RDONLY, unix.MAP_SHARED)
		b, err := unix.Mmap(fd, 0, size, unix.PROT_READ, unix.MAP_SHARED)
		if must(t, err); !bytes.Equal(b, watcher) {
			t.Fatal("the mappings differ")
		}
		// The host's temporary directory may be a tmpfs, which does fill holes that are read.
		if blocks := lstat(t, "file").Blocks; blocks > 1024 && os.Getenv("SBX_TEST_IN_GUEST") != "" {
			t.Errorf("reading holes took %d blocks", blocks)
		}
		at := round * size / 2
		must(t, unix.Mprotect(b, unix.PROT_READ|unix.PROT_WRITE))
		if round == 0 {
			b[at] = 'm'
		} else {
			must(t, put("source", "m"), second(unix.Read(openFD(t, "source", unix.O_RDONLY), b[at:at+1])))
		}
		must(t, second(unix.Pwrite(fd, []byte("w"), int64(at+5000))))
		if watcher[at] != 'm' || watcher[at+5000] != 'w' || b[at+5000] != 'w' {
			t.Errorf("round %d: a mapping missed a write", round)
		}
		must(t, unix.Munmap(b))
	}
}

func checkMappedTimes(t *testing.T) {
	if os.Getenv("SBX_TEST_IN_GUEST") == "" {
		t.Skip("NOT TESTED on the host, where it depends on the file system")
	}
	must(t, put("file", "x"))
	b := mapFile(t, "file", unix.O_RDWR, unix.MAP_SHARED)
	flush := func() error { return unix.Msync(b, unix.MS_SYNC) }
	for i, end := range []func() error{flush, flush, func() error { return unix.Munmap(b) }} {
		b[0]++
		before := lstat(t, "file").Mtim
		time.Sleep(5 * time.Millisecond)
		b[0]++
		if must(t, end()); lstat(t, "file").Mtim == before {
			t.Errorf("step %d left the time as it was", i)
		}
	}
	b = mapFile(t, "file", unix.O_RDWR, unix.MAP_SHARED)
	b[0]++
	if must(t, os.Chtimes("file", time.Unix(7, 0), time.Unix(7, 0)), flush(), unix.Munmap(b)); lstat(t, "file").Mtim.Sec != 7 {
		t.Error("a time that was set after the last write is lost")
	}
}

func checkCapabilities(t *testing.T) {
	const name = "security.capability"
	netRaw := append([]byte{0, 0, 0, 2, 0, 0x20}, make([]byte, 14)...)
	must(t, put("file", "x"))
	fd := openFD(t, "file", unix.O_WRONLY)
	for what, change := range map[string]func() error{
		"write":    func() error { return second(unix.Write(fd, []byte("y"))) },
		"truncate": func() error { return unix.Ftruncate(fd, 0) },
		"chown":    func() error { return unix.Fchown(fd, os.Getuid(), -1) },
	} {
		if err := unix.Setxattr("file", name, netRaw, 0); err != nil {
			t.Skipf("NOT TESTED: file capabilities cannot be set: %v", err)
		}
		if must(t, change()); !errors.Is(second(unix.Getxattr("file", name, nil)), unix.ENODATA) {
			t.Errorf("the capabilities outlived a %s", what)
		}
	}
}

func checkSpecial(t *testing.T) {
	must(t, unix.Mkfifo("fifo", 0o600), os.Link("fifo", "twin"))
	reader := openFD(t, "fifo", unix.O_RDONLY|unix.O_NONBLOCK)
	must(t, put("twin", "x"), second(unix.Read(reader, make([]byte, 1))))
	server, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	client, clientErr := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err, clientErr, unix.Bind(server, &unix.SockaddrUnix{Name: "socket"}), unix.Listen(server, 1), os.Rename("socket", "moved"))
	must(t, unix.Connect(client, &unix.SockaddrUnix{Name: "moved"}), unix.Close(client), unix.Close(server))
	must(t, unix.Flock(openFD(t, "lock", unix.O_CREAT), unix.LOCK_EX), os.Link("lock", "same"))
	if err := unix.Flock(openFD(t, "same", unix.O_RDONLY), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EAGAIN) {
		t.Errorf("a second lock gave %v", err)
	}
}

func checkAttributes(t *testing.T) {
	then := time.Unix(-1000, 5)
	must(t, put("file", "x"), os.Chtimes("file", then, then), os.Mkdir("shared", 0o755), unix.Chmod("shared", 0o2755), os.Mkdir("shared/sub", 0o755))
	if st := lstat(t, "file"); !then.Equal(time.Unix(st.Mtim.Unix())) || lstat(t, "shared/sub").Mode&unix.S_ISGID == 0 {
		t.Errorf("the time is %v, or setgid was not inherited", st.Mtim)
	}
	if must(t, put("file", "")); lstat(t, "file").Mtim.Sec < 0 {
		t.Error("truncation left the time as it was")
	}
	value := make([]byte, 64)
	if err := unix.Setxattr("file", "user.a", []byte("b"), 0); errors.Is(err, unix.EOPNOTSUPP) && os.Getenv("SBX_TEST_IN_GUEST") == "" {
		t.Skip("NOT TESTED: the host's temporary directory has no extended attributes")
	}
	n, err := unix.Getxattr("file", "user.a", value)
	must(t, err, unix.Removexattr("file", "user.a"))
	if _, err := unix.Getxattr("file", "user.a", nil); string(value[:n]) != "b" || !errors.Is(err, unix.ENODATA) {
		t.Errorf("the attribute was %q, and after its removal gave %v", value[:n], err)
	}
}

func checkWatches(t *testing.T) {
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	must(t, err)
	defer unix.Close(watch)
	must(t, second(unix.InotifyAddWatch(watch, ".", unix.IN_CREATE|unix.IN_CLOSE_WRITE|unix.IN_MOVE|unix.IN_DELETE)))
	must(t, put("a", "x"), os.Rename("a", "b"), unix.Unlink("b"))
	b := make([]byte, 4096)
	n, err := unix.Read(watch, b)
	must(t, err)
	var got []string
	for b = b[:n]; len(b) > 0; b = b[unix.SizeofInotifyEvent+b[12]:] {
		got = append(got, fmt.Sprintf("%c %x", b[unix.SizeofInotifyEvent], int(b[4])|int(b[5])<<8))
	}
	if want := []string{"a 100", "a 8", "a 40", "b 80", "b 200"}; !slices.Equal(got, want) {
		t.Errorf("the events were %q, want %q", got, want)
	}
}

func checkListing(t *testing.T) {
	const files = 1500
	for i := range files {
		must(t, put(fmt.Sprint(i), ""))
	}
	dir, err := os.Open(".")
	must(t, err)
	defer dir.Close()
	removed := 0
	for names, _ := dir.Readdirnames(1); len(names) > 0; names, _ = dir.Readdirnames(1) {
		must(t, unix.Unlink(names[0]))
		removed++
	}
	if removed != files {
		t.Errorf("removing while listing saw %d of %d", removed, files)
	}
}

// checkRaces has no order to expect, only that nothing hangs and no file is torn.
func checkRaces(t *testing.T) {
	must(t, put("shared", "aa"))
	var wg sync.WaitGroup
	for _, name := range []string{"aa", "bb", "cc", "dd"} {
		wg.Go(func() {
			for range 200 {
				err := errors.Join(os.Mkdir(name, 0o755), put(name+"/f", name), os.Rename(name+"/f", "shared"), os.Remove(name))
				if got, readErr := os.ReadFile("shared"); err != nil || len(got) != 2 || got[0] != got[1] {
					t.Errorf("read %q: %v, %v", got, err, readErr)
					return
				}
			}
		})
	}
	wg.Wait()
}

// TestHoldAMapping is the guest's part of [TestDisk]: it counts in a mapping
// of an old file each time that it is asked, and says what another mapping and
// a read see.
func TestHoldAMapping(t *testing.T) {
	if os.Getenv("SBX_TEST_IN_GUEST") == "" {
		return
	}
	watcher := mapFile(t, "counter", unix.O_RDONLY, unix.MAP_SHARED)
	before := watcher[0]
	writer := mapFile(t, "counter", unix.O_RDWR, unix.MAP_SHARED)
	for {
		must(t, second(os.ReadFile("ask")))
		writer[0]++
		data, err := os.ReadFile("counter")
		must(t, err, put("tell", string([]byte{before, watcher[0], data[0]})))
	}
}
