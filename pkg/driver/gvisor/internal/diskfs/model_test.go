package diskfs

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"pgregory.net/rapid"
)

// twins makes each call on a disk and in a directory of the host. No path has
// ".." or starts at the root, so none leads out of that directory.
type twins struct {
	*guest
	t    *rapid.T
	host string
	// hostFDs and hostMapped go with the guest's fds and mappings.
	hostFDs, hostMapped []int
}

// maxPages bounds files, and is enough for a sweep to move blocks ahead of itself.
const maxPages = 24

func TestTheDiskDoesWhatTheHostDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &twins{guest: newGuest(t), t: t, host: scratch(t)}
		defer w.closeHost()
		empty := w.used()
		t.Repeat(w.actions(w.nameActions(), w.fileActions(), w.mappingActions(), w.captureActions()))
		w.closeAll()
		if w.removeUnder("."); w.used() != empty {
			t.Fatalf("with every file gone, %d bytes are still in use", w.used()-empty)
		}
	})
}

// Most random calls on names fail, so files get a run of their own.
func TestOneFileHoldsWhatTheHostsHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &twins{guest: newGuest(t), t: t, host: scratch(t)}
		defer w.closeHost()
		w.openBoth("a", unix.O_CREAT|unix.O_RDWR)
		must(t, unix.Ftruncate(w.hostFDs[0], maxPages*page), w.truncate(w.fds[0], maxPages*page))
		actions := w.actions(w.fileActions(), w.mappingActions(), w.captureActions())
		delete(actions, "crash")
		t.Repeat(actions)
	})
}

type actions = map[string]func(*rapid.T)

func (w *twins) actions(groups ...actions) actions {
	all := actions{"": func(*rapid.T) { w.compare() }}
	for _, group := range groups {
		for name, action := range group {
			all[name] = action
		}
	}
	return all
}

// same says whether the call succeeded.
func (w *twins) same(host, disk error) bool {
	w.t.Helper()
	if !errors.Is(errno(disk), errno(host)) {
		w.t.Fatalf("the disk gave %v, and the host %v", disk, host)
	}
	return host == nil
}

func (w *twins) path() (onHost, onDisk string) {
	path := rapid.SampledFrom([]string{"a", "b", "c", "a/a", "a/b", "b/a", "a/a/a", "a/", "b/", "a/b/", "a/."}).Draw(w.t, "path")
	return w.host + "/" + path, path
}

func (w *twins) offset(label string) int {
	return rapid.IntRange(0, maxPages/2-1).Draw(w.t, label)*page + rapid.SampledFrom([]int{0, 1, 2000, page - 1}).Draw(w.t, "and")
}

func (w *twins) pick(count int) int {
	if count == 0 {
		w.t.Skip("there is none")
	}
	return rapid.IntRange(0, count-1).Draw(w.t, "which")
}

func (w *twins) openBoth(path string, flags int) {
	host, hostErr := unix.Open(w.host+"/"+path, flags, 0o600)
	fd, err := w.open(path, uint32(flags))
	if !w.same(hostErr, err) {
		return
	}
	if w.hostFDs, w.fds = append(w.hostFDs, host), append(w.fds, fd); flags&unix.O_ACCMODE != unix.O_RDWR {
		w.closeBoth(len(w.fds) - 1)
	}
}

func (w *twins) closeBoth(n int) {
	must(w.t, unix.Close(w.hostFDs[n]))
	w.fds[n].DecRef(w)
	w.hostFDs, w.fds = slices.Delete(w.hostFDs, n, n+1), slices.Delete(w.fds, n, n+1)
}

func (w *twins) closeHost() {
	for _, fd := range slices.Concat(w.hostFDs, w.hostMapped) {
		unix.Close(fd)
	}
	w.hostFDs, w.hostMapped = nil, nil
}

func (w *twins) closeAll() {
	for _, fd := range w.fds {
		fd.DecRef(w)
	}
	for len(w.mappings) > 0 {
		w.munmap(w.mappings[0])
	}
}

func (w *twins) removeUnder(dir string) {
	for _, name := range w.list(dir) {
		path, remove := filepath.Join(dir, name), w.vfs.UnlinkAt
		if w.stat(path).Mode&unix.S_IFMT == unix.S_IFDIR {
			w.removeUnder(path)
			remove = w.vfs.RmdirAt
		}
		must(w.t, remove(w, w.creds, w.at(path)))
	}
}

func (w *twins) nameActions() actions {
	open := func(t *rapid.T) {
		_, path := w.path()
		w.openBoth(path, rapid.SampledFrom([]int{
			unix.O_RDWR | unix.O_CREAT, unix.O_RDWR | unix.O_CREAT | unix.O_EXCL, unix.O_RDWR | unix.O_CREAT | unix.O_NOFOLLOW,
			unix.O_RDWR, unix.O_RDWR | unix.O_TRUNC, unix.O_RDWR | unix.O_APPEND, unix.O_RDWR | unix.O_TMPFILE,
			unix.O_RDONLY | unix.O_DIRECTORY, unix.O_RDONLY | unix.O_NOFOLLOW,
		}).Draw(t, "flags"))
	}
	return actions{
		"open": open, "open too": open,
		"close": func(*rapid.T) { w.closeBoth(w.pick(len(w.fds))) },
		"mkdir": func(*rapid.T) {
			host, path := w.path()
			w.same(unix.Mkdir(host, 0o700), w.mkdir(path, 0o700))
		},
		"symlink": func(*rapid.T) {
			host, path := w.path()
			_, target := w.path()
			w.same(unix.Symlink(target, host), w.vfs.SymlinkAt(w, w.creds, w.at(path), target))
		},
		"link": func(*rapid.T) {
			hostOld, old := w.path()
			host, path := w.path()
			w.same(unix.Link(hostOld, host), w.vfs.LinkAt(w, w.creds, w.at(old), w.at(path)))
		},
		"link an open file": func(*rapid.T) {
			n := w.pick(len(w.fds))
			host, path := w.path()
			old := &vfs.PathOperation{Root: w.root, Start: w.fds[n].VirtualDentry()}
			w.same(unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", w.hostFDs[n]), unix.AT_FDCWD, host, unix.AT_SYMLINK_FOLLOW),
				w.vfs.LinkAt(w, w.creds, old, w.at(path)))
		},
		"unlink": func(*rapid.T) {
			host, path := w.path()
			w.same(unix.Unlink(host), w.vfs.UnlinkAt(w, w.creds, w.at(path)))
		},
		"rmdir": func(*rapid.T) {
			host, path := w.path()
			w.same(unix.Rmdir(host), w.vfs.RmdirAt(w, w.creds, w.at(path)))
		},
		"rename": func(t *rapid.T) {
			hostOld, old := w.path()
			host, path := w.path()
			if strings.HasSuffix(old, ".") {
				t.Skip("gVisor refuses this before it looks at the new name")
			}
			flags := rapid.SampledFrom([]uint{0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE}).Draw(t, "flags")
			hostErr := unix.Renameat2(unix.AT_FDCWD, hostOld, unix.AT_FDCWD, host, flags)
			err := w.vfs.RenameAt(w, w.creds, w.at(old), w.at(path), &vfs.RenameOptions{Flags: uint32(flags)})
			// Versions of Linux differ in whether a misplaced slash comes before other faults.
			if slash := strings.HasSuffix(old, "/") || strings.HasSuffix(path, "/"); !slash || hostErr == nil || err == nil {
				w.same(hostErr, err)
			}
		},
		"chmod": func(t *rapid.T) {
			host, path := w.path()
			mode := 0o700 | rapid.Uint16Range(0, 0o77).Draw(t, "mode")
			w.same(unix.Chmod(host, uint32(mode)), w.chmod(path, mode))
		},
	}
}

func (w *twins) hostSize(fd int) int {
	var st unix.Stat_t
	must(w.t, unix.Fstat(fd, &st))
	return int(st.Size)
}

// overwriteHost stands in for what not every host can do. Unlike a write to fd, it ignores O_APPEND.
func (w *twins) overwriteHost(fd int, b []byte, off int) {
	f, err := os.OpenFile(fmt.Sprint("/proc/self/fd/", fd), os.O_WRONLY, 0)
	must(w.t, err)
	must(w.t, second(f.WriteAt(b, int64(off))), f.Close())
}

func (w *twins) fill(length int) []byte {
	return bytes.Repeat([]byte{rapid.ByteRange(1, 255).Draw(w.t, "byte")}, length)
}

func (w *twins) fileActions() actions {
	return actions{
		"write": func(*rapid.T) {
			n, off, b := w.pick(len(w.fds)), w.offset("offset"), w.fill(w.offset("length"))
			w.same(second(unix.Pwrite(w.hostFDs[n], b, int64(off))), w.write(w.fds[n], b, off))
		},
		"truncate": func(*rapid.T) {
			n, size := w.pick(len(w.fds)), w.offset("size")+w.offset("and")
			w.same(unix.Ftruncate(w.hostFDs[n], int64(size)), w.truncate(w.fds[n], size))
		},
		"fallocate": func(t *rapid.T) {
			const keep, punch, zero = linux.FALLOC_FL_KEEP_SIZE, linux.FALLOC_FL_PUNCH_HOLE, linux.FALLOC_FL_ZERO_RANGE
			n, off, length := w.pick(len(w.fds)), w.offset("offset"), 1+w.offset("length")
			mode := rapid.SampledFrom([]uint64{0, keep, punch | keep, zero, zero | keep}).Draw(t, "mode")
			must(t, w.fds[n].Allocate(w, mode, uint64(off), uint64(length)))
			host := w.hostFDs[n]
			if mode&keep == 0 {
				must(t, unix.Ftruncate(host, int64(max(w.hostSize(host), off+length))))
			}
			if mode&^keep != 0 {
				w.overwriteHost(host, make([]byte, max(0, min(length, w.hostSize(host)-off))), off)
			}
		},
		"fsync": func(t *rapid.T) { must(t, w.fds[w.pick(len(w.fds))].Sync(w)) },
	}
}

func (w *twins) mappingActions() actions {
	// sweep goes over some pages of a mapping, and checks where it meets the end of the file.
	sweep := func(at hostarch.AccessType, each func(host, off int, b []byte)) {
		n := w.pick(len(w.mappings))
		m, host, start := w.mappings[n], w.hostMapped[n], w.offset("start")
		size, b := w.hostSize(host), w.fill(1)
		for off := m.from + start; off < min(m.to, m.from+start+rapid.SampledFrom([]int{1, maxPages * page}).Draw(w.t, "length")); off += page {
			if off >= int(roundUp(int64(size))) {
				if m.access(w.guest, b, off, at) == nil {
					w.t.Fatalf("offset %d of %d can be reached", off, size)
				}
			} else if off < size {
				must(w.t, m.access(w.guest, b, off, at))
				each(host, off, b)
			}
		}
	}
	return actions{
		"mmap": func(t *rapid.T) {
			n, perms := w.pick(len(w.fds)), rapid.SampledFrom([]hostarch.AccessType{hostarch.ReadWrite, hostarch.Read}).Draw(t, "perms")
			part := rapid.SampledFrom([][2]int{{0, maxPages}, {0, 4}, {4, maxPages}}).Draw(t, "pages")
			host, err := unix.Dup(w.hostFDs[n])
			must(t, err)
			w.hostMapped = append(w.hostMapped, host)
			w.mmap(w.fds[n], part[0]*page, part[1]*page, perms)
		},
		"munmap": func(t *rapid.T) {
			n := w.pick(len(w.mappings))
			must(t, unix.Close(w.hostMapped[n]))
			w.hostMapped = slices.Delete(w.hostMapped, n, n+1)
			w.munmap(w.mappings[n])
		},
		"store": func(*rapid.T) {
			sweep(hostarch.Write, func(host, off int, b []byte) { w.overwriteHost(host, b, off) })
		},
		"load": func(t *rapid.T) {
			sweep(hostarch.Read, func(host, off int, b []byte) {
				if want := w.hostContents(host)[off]; b[0] != want {
					t.Fatalf("a mapping has %d at %d, want %d", b[0], off, want)
				}
			})
		},
	}
}

func (w *twins) captureActions() actions {
	return actions{
		"snapshot": func(*rapid.T) { w.snapshot() },
		"restore":  func(*rapid.T) { w.restore() },
		"crash": func(*rapid.T) {
			w.closeHost()
			w.kill()
			w.boot()
		},
	}
}

func (w *twins) hostContents(fd int) []byte {
	b := make([]byte, w.hostSize(fd))
	must(w.t, second(unix.Pread(fd, b, 0)))
	return b
}

func (w *twins) compare() {
	for n, fd := range w.fds {
		if !bytes.Equal(w.contents(fd), w.hostContents(w.hostFDs[n])) {
			w.t.Fatalf("open file %d differs", n)
		}
	}
	// Only what is mapped already is read, or no page would ever be left to fault.
	for n, m := range w.mappings {
		want := append(w.hostContents(w.hostMapped[n]), make([]byte, maxPages*page)...)
		got := make([]byte, page)
		for off := range m.pages {
			if must(w.t, m.access(w.guest, got, off, hostarch.Read)); !bytes.Equal(got, want[off:][:page]) {
				w.t.Fatalf("mapping %d is stale at %d", n, off)
			}
		}
	}
	if got, want := w.describeDisk("."), w.describeHost("."); !slices.Equal(got, want) {
		w.t.Fatalf("the disk has\n%s\nand the host\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func describe(path string, mode, links uint32, contents []byte) string {
	return fmt.Sprintf("%s: mode %o, %d links, %d bytes, sum %x", path, mode, links, len(contents), crc32.ChecksumIEEE(contents))
}

func (w *twins) describeDisk(dir string) (lines []string) {
	for _, name := range w.list(dir) {
		path := filepath.Join(dir, name)
		var contents []byte
		stat := w.stat(path)
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			lines = append(lines, w.describeDisk(path)...)
		case unix.S_IFLNK:
			target, err := w.vfs.ReadlinkAt(w, w.creds, w.at(path))
			must(w.t, err)
			contents = []byte(target)
		default:
			fd, err := w.open(path, unix.O_RDONLY)
			must(w.t, err)
			contents = w.contents(fd)
			fd.DecRef(w)
		}
		lines = append(lines, describe(path, uint32(stat.Mode), stat.Nlink, contents))
	}
	return lines
}

func (w *twins) describeHost(dir string) (lines []string) {
	entries, err := os.ReadDir(filepath.Join(w.host, dir))
	must(w.t, err)
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		var contents []byte
		var st unix.Stat_t
		must(w.t, unix.Lstat(filepath.Join(w.host, path), &st))
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			lines = append(lines, w.describeHost(path)...)
		case unix.S_IFLNK:
			var target string
			target, err = os.Readlink(filepath.Join(w.host, path))
			contents = []byte(target)
		default:
			contents, err = os.ReadFile(filepath.Join(w.host, path))
		}
		must(w.t, err)
		lines = append(lines, describe(path, st.Mode, uint32(st.Nlink), contents))
	}
	return lines
}
