package layer

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix  = ".wh."
	attributePrefix = "SCHILY.xattr."
)

// A status differs after any change to a file, as no program can set Changed.
type status struct {
	Mode, UID, GID          uint32
	Inode, Device           uint64
	Size, Modified, Changed int64
	Linked                  bool
}

func (s status) is(kind uint32) bool { return s.Mode&unix.S_IFMT == kind }

// An index has a tree's files by their paths from its root.
type index map[string]status

// scan lists what is under the directory top of root.
func scan(root, top string, skip map[string]bool) (index, error) {
	files := index{}
	var visit func(dir string) error
	visit = func(dir string) error {
		f, err := os.Open(filepath.Join(root, dir))
		if err != nil {
			return err
		}
		defer f.Close()
		names, err := f.Readdirnames(0)
		if err != nil {
			return err
		}
		fd := int(f.Fd())
		for _, base := range names {
			name := path.Join(dir, base)
			if skip[name] || isTheAgents(name) {
				continue
			}
			var st unix.Stat_t
			if err := unix.Fstatat(fd, base, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
				return fmt.Errorf("examine /%s: %w", name, err)
			}
			s := status{Mode: st.Mode, UID: st.Uid, GID: st.Gid, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano()}
			switch {
			case s.is(unix.S_IFSOCK):
				continue
			case s.is(unix.S_IFDIR): // whose inode number an overlay may change at any time
				if err := visit(name); err != nil {
					return err
				}
			default:
				s.Inode, s.Device, s.Size, s.Linked = st.Ino, st.Rdev, st.Size, st.Nlink > 1 && s.is(unix.S_IFREG)
			}
			files[name] = s
		}
		return nil
	}
	return files, visit(top)
}

// changes lists what a layer has to delete and to hold, each in order.
func changes(before, now index) (deleted, changed []string) {
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if _, kept := now[name]; !kept && (path.Dir(name) == "." || now[path.Dir(name)].is(unix.S_IFDIR)) {
			deleted = append(deleted, name)
		}
	}
	differs := func(name string) bool { return before[name] != now[name] }
	// A bundle that the step rewrote has the host's authorities in it. The agent
	// can withdraw them later only if its note of them comes along.
	newBundle := differs("etc/ssl/certs/ca-certificates.crt")
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if differs(name) || newBundle && name == "usr/local/share/ca-certificates/sbx.crt" {
			changed = append(changed, name)
		}
	}
	return deleted, changed
}

// pack writes the layer that turns before into now.
func pack(w io.Writer, root string, before, now index) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	out := tar.NewWriter(buffered)
	deleted, changed := changes(before, now)
	for _, name := range deleted {
		if err := out.WriteHeader(&tar.Header{Name: path.Join(path.Dir(name), whiteoutPrefix+path.Base(name))}); err != nil {
			return err
		}
	}
	// A moved directory may hold a link to a file that is in the layers below.
	packed := map[status]string{}
	for name, s := range now {
		if s.Linked && before[name] == s {
			packed[s] = name
		}
	}
	for _, name := range changed {
		s := now[name]
		var err error
		if first, ok := packed[s]; ok && first != name {
			err = out.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first})
		} else {
			err = packFile(out, filepath.Join(root, name), name, s)
		}
		if err != nil {
			return fmt.Errorf("pack /%s: %w", name, err)
		}
		if s.Linked {
			packed[s] = name
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func packFile(out *tar.Writer, file, name string, s status) (err error) {
	h := &tar.Header{
		Name: name, Mode: int64(s.Mode & 0o7777), Uid: int(s.UID), Gid: int(s.GID),
		ModTime: time.Unix(0, s.Modified).Truncate(time.Second),
	}
	switch s.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		h.Typeflag, h.Size, h.PAXRecords = tar.TypeReg, s.Size, attributes(file)
	case unix.S_IFDIR:
		h.Typeflag, h.PAXRecords = tar.TypeDir, attributes(file)
	case unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(file); err != nil {
			return err
		}
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	default:
		h.Typeflag, h.Devmajor, h.Devminor = tar.TypeChar, int64(unix.Major(s.Device)), int64(unix.Minor(s.Device))
		if s.is(unix.S_IFBLK) {
			h.Typeflag = tar.TypeBlock
		}
	}
	if err := out.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(out, f, h.Size)
	return err
}

// attributes gives none where the file system has none.
func attributes(file string) map[string]string {
	size, err := unix.Llistxattr(file, nil)
	if err != nil || size == 0 {
		return nil
	}
	list, value := make([]byte, size), make([]byte, 64<<10)
	if size, err = unix.Llistxattr(file, list); err != nil {
		return nil
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(list[:size]), "\x00") {
		if n, err := unix.Lgetxattr(file, name, value); err == nil && !strings.Contains(name, "=") {
			records[attributePrefix+name] = string(value[:n])
		}
	}
	return records
}
