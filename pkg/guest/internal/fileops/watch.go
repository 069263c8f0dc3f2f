package fileops

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/pkg/api"
)

const (
	// maxChanges is how many a watch keeps until they are taken.
	maxChanges = 50_000

	watched = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF |
		unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

// A watch reads inotify itself, and through no library, so that a poll can read what
// the kernel holds at that moment: a change that was made before a poll is in its answer.
type watch struct {
	actor   Actor
	root    string
	call    agentproto.FileCall
	inotify *os.File
	raw     syscall.RawConn
	// garbage is shown the bytes of each read, for the agent's collector.
	garbage io.Writer
	news    chan struct{}
	closed  atomic.Bool

	mu      sync.Mutex
	buffer  []byte
	dirs    map[int32]string // relative to the root, by their descriptors
	changes []api.FileEvent
	// published is the cookie of the last move from one of sbx's temporary names.
	published uint32
	// failure is told once, after the changes that came before it.
	failure error
	// overdue says that those changes have been taken.
	overdue bool
}

func (a Actor) watch(root string, call agentproto.FileCall, garbage io.Writer) (*watch, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, problem.New(problem.Conflict, "cannot watch %s: %w", root, err).Next("end some of the workspace's watches")
	}
	w := &watch{
		actor: a, root: root, call: call, inotify: os.NewFile(uintptr(fd), "inotify"), garbage: garbage,
		news: make(chan struct{}, 1), buffer: make([]byte, 16<<10), dirs: map[int32]string{},
	}
	if w.raw, err = w.inotify.SyscallConn(); err == nil {
		err = a.Do(func() error {
			if err := checkDirectory(root); err != nil {
				return err
			}
			return w.add(fd, ".", false)
		})
	}
	if err != nil {
		w.close()
		return nil, err
	}
	// A new directory must be taken in at once, and not at the next poll. The wait ends with the file.
	go w.raw.Read(func(fd uintptr) bool { //nolint:errcheck // it fails when the watch is closed
		w.read(fd)
		return false
	})
	return w, nil
}

func (w *watch) close() {
	w.closed.Store(true) // Close waits for the reader, which a flood would keep busy.
	w.inotify.Close()
}

// add watches a directory, and those below it if that was asked for. With isNew it reports what is there already, since that came unseen.
func (w *watch) add(fd int, dir string, isNew bool) error {
	mask := uint32(watched)
	if dir != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	full := path.Join(w.root, dir)
	// gVisor would let anyone watch a directory that they may not read.
	wd, err := 0, checkReadable(full)
	if err == nil {
		wd, err = unix.InotifyAddWatch(fd, full, mask)
	}
	switch {
	case errors.Is(err, unix.ENOSPC):
		return problem.New(problem.Conflict, "%s has more directories than can be watched", w.root).Next("watch a directory below it, or raise fs.inotify.max_user_watches")
	case err != nil && dir == ".":
		return &fs.PathError{Op: "watch", Path: full, Err: err}
	case err != nil:
		return nil // it has gone, or is not the actor's to read
	}
	if w.dirs[int32(wd)] = dir; !w.call.Recursive {
		return nil
	}
	entries, _ := os.ReadDir(full) // likewise
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if isNew {
			w.note(api.FileCreated, name)
			if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
				w.note(api.FileWritten, name)
			}
		}
		if entry.IsDir() {
			if err := w.add(fd, name, isNew); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkReadable(dir string) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// drop stops watching a directory that has been moved away, and those below it.
func (w *watch) drop(fd int, dir string) {
	for wd, other := range w.dirs {
		if other == dir || strings.HasPrefix(other, dir+"/") {
			_, _ = unix.InotifyRmWatch(fd, uint32(wd)) // it may have been deleted since
			delete(w.dirs, wd)
		}
	}
}

// read takes in what the kernel holds. It lets go of the lock between reads, or a flood would keep a poll out.
func (w *watch) read(fd uintptr) {
	for !w.closed.Load() && w.readOnce(int(fd)) {
	}
}

func (w *watch) readOnce(fd int) (more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, err := unix.Read(fd, w.buffer)
	if n <= 0 {
		return errors.Is(err, unix.EINTR)
	}
	_, _ = w.garbage.Write(w.buffer[:n])
	err = w.actor.Do(func() (failure error) {
		for rest := w.buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			order := binary.NativeEndian
			wd, mask, cookie, end := order.Uint32(rest), order.Uint32(rest[4:]), order.Uint32(rest[8:]), unix.SizeofInotifyEvent+order.Uint32(rest[12:])
			if err := w.translate(fd, int32(wd), mask, cookie, unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])); err != nil {
				failure = err
			}
			rest = rest[end:]
		}
		return failure
	})
	if err != nil {
		w.failure = err
	}
	select {
	case w.news <- struct{}{}:
	default:
	}
	return true
}

func (w *watch) translate(fd int, wd int32, mask, cookie uint32, base string) error {
	dir, known := w.dirs[wd]
	name := path.Join(dir, base)
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return w.overflow()
	case mask&unix.IN_IGNORED != 0:
		delete(w.dirs, wd)
	case !known, base == "" && dir != ".": // its parent reports it
	case strings.HasPrefix(base, filecopy.TemporaryPrefix):
		if mask&unix.IN_MOVED_FROM != 0 {
			w.published = cookie
		}
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if w.note(api.FileCreated, name); cookie != 0 && cookie == w.published {
			w.note(api.FileWritten, name)
		}
		if mask&unix.IN_ISDIR != 0 && w.call.Recursive {
			return w.add(fd, name, true)
		}
	case mask&(unix.IN_MOVED_FROM|unix.IN_MOVE_SELF) != 0:
		if w.note(api.FileRenamed, name); mask&unix.IN_ISDIR != 0 && base != "" {
			w.drop(fd, name)
		}
	case mask&(unix.IN_DELETE|unix.IN_DELETE_SELF) != 0:
		w.note(api.FileRemoved, name)
	case mask&unix.IN_MODIFY != 0:
		w.note(api.FileWritten, name)
	case mask&unix.IN_ATTRIB != 0:
		w.note(api.FileChanged, name)
	}
	return nil
}

func (w *watch) overflow() error {
	return problem.New(problem.Conflict, "changes under %s came faster than they were taken, and some are lost", w.root).Next("list the directory afresh")
}

func (w *watch) note(kind, name string) {
	if strings.HasPrefix(path.Base(name), filecopy.TemporaryPrefix) {
		return
	}
	// A file that grows all day takes one place.
	if last := len(w.changes) - 1; last >= 0 && kind == api.FileWritten && w.changes[last].Type == kind && w.changes[last].Name == name {
		return
	}
	if len(w.changes) == maxChanges {
		w.failure = w.overflow()
		return
	}
	w.changes = append(w.changes, api.FileEvent{Type: kind, Name: name})
}

// take gives the changes so far, each described as its file is now.
func (w *watch) take() ([]api.FileEvent, error) {
	_ = w.raw.Control(func(fd uintptr) { // a closed watch has no more
		// The kernel's queue fits in so many reads. Any more are changes that came after the call.
		for i := 0; i < 512 && w.readOnce(int(fd)); i++ {
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	changes, failure := w.changes, w.failure
	if len(changes) == 0 || w.overdue {
		w.failure, w.overdue = nil, false
		return []api.FileEvent{}, failure
	}
	w.overdue = failure != nil
	if w.changes = nil; !w.call.Describe {
		return changes, nil
	}
	return changes, w.actor.Do(func() error {
		for i, change := range changes {
			if change.Type == api.FileRemoved || change.Type == api.FileRenamed {
				continue
			}
			if about, err := w.actor.describe(path.Join(w.root, change.Name)); err == nil {
				changes[i].Info = &about
			}
		}
		return nil
	})
}

// Stream sends [api.FileWatching] and then each change, until ctx ends or some are lost.
func (a Actor) Stream(ctx context.Context, root string, call agentproto.FileCall, send func(api.FileEvent) error) error {
	w, err := a.watch(root, call, io.Discard)
	if err != nil {
		return err
	}
	defer w.close()
	for changes := []api.FileEvent{{Type: api.FileWatching}}; err == nil; changes, err = w.take() {
		for _, change := range changes {
			if err := send(change); err != nil {
				return err
			}
		}
		if len(changes) == 0 {
			select {
			case <-w.news:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return err
}
