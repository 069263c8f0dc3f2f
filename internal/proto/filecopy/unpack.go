package filecopy

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

// maxDepth bounds the directories that are open at once.
const maxDepth = 200

// A Destination is where the user said that a copy goes.
type Destination struct {
	Path string
	// Base is from [Base].
	Base string
	// AnyLinks keeps the symbolic links that lead out of the copy.
	AnyLinks bool
	// Glob is the pattern that was asked for, if any. Path is then a directory for its matches, and gets nothing else.
	Glob string
}

// A level is an open directory on the way to the present entry. Everything is
// made through these descriptors, one name at a time, so no link is ever followed.
type level struct {
	fd   int
	path string // for messages
	// The rest is empty for the directory that holds the top.
	header *tar.Header
	base   string
	made   bool
	// place is set for a directory on the way to a match of the glob, and is then all that may be in it.
	place place
}

type unpacker struct {
	*tally
	Destination
	archive *tar.Reader
	levels  []level
	glob    glob
}

// Unpack writes what [Pack] sent, and trusts nothing in it. Each file appears whole or not at all.
func Unpack(ctx context.Context, r io.Reader, to Destination) error {
	u := unpacker{tally: &tally{ctx: ctx}, Destination: to, archive: tar.NewReader(bufio.NewReaderSize(r, bufferSize))}
	defer u.finish()
	defer func() {
		for len(u.levels) > 0 {
			u.leave()
		}
	}()
	for first := true; ; first = false {
		header, err := u.archive.Next()
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, io.EOF) && !first:
			return nil
		case err != nil:
			return fmt.Errorf("receive the files: %w", err)
		case first:
			err = u.begin(header)
		default:
			err = u.next(header)
		}
		if err != nil {
			return Explain(err)
		}
	}
}

func malformed(header *tar.Header) error {
	return problem.New(problem.Unavailable, "the sender named %.200q, which has no place in this copy", header.Name).
		Next("do not trust that workspace: its agent has been tampered with")
}

func (u *unpacker) begin(header *tar.Header) (err error) {
	if u.Glob != "" {
		if u.glob, err = parseGlob(u.Glob); err != nil {
			return err
		}
		u.Path, u.Base = strings.TrimSuffix(u.Path, "/")+"/", top
	}
	isDir := header.Typeflag == tar.TypeDir
	if header.Name != top || !isDir && (header.Typeflag != tar.TypeReg || u.Base == top) {
		return malformed(header)
	}
	u.total, _ = strconv.ParseInt(header.PAXRecords[totalRecord], 10, 64)
	dir, base, err := u.resolve(isDir)
	if err != nil {
		return err
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return problem.New(problem.NotFound, "there is no directory %s", absolute(dir)).Next("end the destination with / to have it made")
	}
	if err != nil {
		return &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	u.levels = []level{{fd: fd, path: dir}}
	if u.Glob == "" {
		return u.make(header, base, nil)
	}
	return u.make(header, base, u.glob.start())
}

// resolve places the top as cp does. Only here are links followed, in the path that the user wrote.
func (u *unpacker) resolve(isDir bool) (dir, base string, err error) {
	if strings.HasSuffix(u.Path, "/") {
		return u.Path, u.Base, os.MkdirAll(u.Path, 0o777)
	}
	target := u.Path
	switch info, err := os.Stat(target); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", "", err
	case info.IsDir():
		return target, u.Base, nil
	case isDir || !info.Mode().IsRegular():
		return "", "", inTheWay(target)
	default:
		if target, err = filepath.EvalSymlinks(target); err != nil {
			return "", "", err
		}
	}
	dir, base = filepath.Split(target)
	if dir == "" {
		dir = "."
	}
	return dir, base, nil
}

func inTheWay(path string) error {
	return problem.New(problem.Conflict, "%s exists, and is another kind of file than what would replace it", path).Next("move it away, or name another destination")
}

func (u *unpacker) next(header *tar.Header) error {
	parent, base := path.Split(header.Name)
	for len(u.levels) > 1 && u.here().header.Name+"/" != parent {
		u.leave()
	}
	if len(u.levels) == 1 || base == "" || base == "." || base == ".." {
		return malformed(header)
	}
	if u.here().place == nil {
		return u.make(header, base, nil)
	}
	isDir := header.Typeflag == tar.TypeDir
	switch next, whole := u.glob.step(u.here().place, base, func(string) bool { return true }); {
	case whole && (isDir || header.Typeflag == tar.TypeReg && !u.glob.dirsOnly):
		return u.make(header, base, nil)
	case isDir && next != nil:
		return u.make(header, base, next)
	}
	return malformed(header)
}

// depth is how many directories the present one lies below the top of the copy, or of the match.
func (u *unpacker) depth() int {
	depth := len(u.levels) - 2
	for _, l := range u.levels {
		if l.place != nil {
			depth--
		}
	}
	return depth
}

func (u *unpacker) here() level { return u.levels[len(u.levels)-1] }

func (u *unpacker) make(header *tar.Header, base string, at place) (err error) {
	name := filepath.Join(u.here().path, base)
	switch header.Typeflag {
	case tar.TypeDir:
		err = u.enter(header, base, name, at)
	case tar.TypeReg:
		err = u.replace(base, name, func(temporary string, old *unix.Stat_t) error { return u.writeFile(header, temporary, old) })
	case tar.TypeSymlink:
		if !u.AnyLinks && !staysInside(header.Linkname, u.depth()) {
			u.notice("left out the link %s, which leads out of the copy to %.200s; --unsafe-links keeps such links", name, header.Linkname)
			return nil
		}
		err = u.replace(base, name, func(temporary string, _ *unix.Stat_t) error {
			return unix.Symlinkat(header.Linkname, u.here().fd, temporary)
		})
	default:
		return malformed(header)
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return &fs.PathError{Op: "write", Path: name, Err: errno}
	}
	return err
}

// staysInside judges a link that lies depth directories below the top. A ".."
// after a name is refused, because that name may be a link itself.
func staysInside(target string, depth int) bool {
	climbing := true
	for part := range strings.SplitSeq(target, "/") {
		if part == ".." {
			if depth--; !climbing || depth < 0 {
				return false
			}
		} else if part != "." && part != "" {
			climbing = false
		}
	}
	return !path.IsAbs(target)
}

func (u *unpacker) enter(header *tar.Header, base, name string, at place) error {
	if len(u.levels) > maxDepth {
		return problem.New(problem.Conflict, "the tree is more than %d directories deep", maxDepth).Next("copy it in parts")
	}
	err := unix.Mkdirat(u.here().fd, base, permissions(header)|0o700)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	made := err == nil
	fd, err := unix.Openat(u.here().fd, base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		return inTheWay(name)
	}
	if err == nil {
		u.levels = append(u.levels, level{fd, name, header, base, made, at})
	}
	return err
}

// leave gives a new directory its mode and time, which could not be set while it was being filled.
func (u *unpacker) leave() {
	l := u.here()
	u.levels = u.levels[:len(u.levels)-1]
	var stat unix.Stat_t
	if l.made && unix.Fstat(l.fd, &stat) == nil {
		_ = unix.Fchmod(l.fd, uint32(stat.Mode)&0o7777&^(0o700&^permissions(l.header))) //nolint:unconvert // its type varies
		u.setTime(l.base, l.header)
	}
	unix.Close(l.fd)
}
