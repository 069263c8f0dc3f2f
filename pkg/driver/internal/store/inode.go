package store

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// RootIno is the inode number of the root directory. No number is used twice.
const RootIno = 1

// A key is an inode number, one of these kinds, and what the kind says.
const (
	kindAttr   = 'a'
	kindEntry  = 'e' // the name; the value is the inode number and file type
	kindTarget = 'l'
	kindOrphan = 'o' // under inode 0, the number of an inode with no name
	kindRun    = 'r' // the block of the file after the run; the value is a span
	kindSums   = 's' // under inode 0, the address of a stretch; the value is its table and its length
	kindXattr  = 'x' // the name

	keyPrefix = 9
)

func key(ino uint64, kind byte, rest string) string {
	var b [keyPrefix]byte
	binary.BigEndian.PutUint64(b[:], ino)
	b[8] = kind
	return string(b[:]) + rest
}

func numberKey(ino uint64, kind byte, n uint64) string {
	var b [8]byte
	binary.BigEndian.PutUint64(b[:], n)
	return key(ino, kind, string(b[:]))
}

// numberIn reads the number at the start of s, or gives 0 if there is none.
func numberIn(s string) uint64 {
	if len(s) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(s[:8]))
}

// Attr is what stat reports. Times are nanoseconds since 1970.
type Attr struct {
	Mode, UID, GID, Links uint32
	Major, Minor          uint32
	Size, Blocks          int64
	Atime, Mtime, Ctime   int64
}

// Type is the S_IFMT part of the mode.
func (a Attr) Type() uint32 { return a.Mode & unix.S_IFMT }

func (a Attr) IsDir() bool { return a.Type() == unix.S_IFDIR }

const attrSize = 64

func (s *Store) putAttr(ino uint64, a Attr) {
	b := make([]byte, 0, attrSize)
	for _, v := range [...]uint32{a.Mode, a.UID, a.GID, a.Links, a.Major, a.Minor} {
		b = le.AppendUint32(b, v)
	}
	for _, v := range [...]int64{a.Size, a.Blocks, a.Atime, a.Mtime, a.Ctime} {
		b = le.AppendUint64(b, uint64(v))
	}
	s.put(key(ino, kindAttr, ""), string(b))
}

// attr leaves an error in the tree if the inode is missing.
func (s *Store) attr(ino uint64) Attr {
	value, _ := s.tree.get(key(ino, kindAttr, ""))
	if len(value) != attrSize {
		if s.tree.err == nil {
			s.tree.err = damaged("inode %d is missing", ino)
		}
		return Attr{}
	}
	var b [attrSize]byte
	copy(b[:], value)
	small := func(i int) uint32 { return le.Uint32(b[4*i:]) }
	large := func(i int) int64 { return int64(le.Uint64(b[24+8*i:])) }
	return Attr{
		small(0), small(1), small(2), small(3), small(4), small(5),
		large(0), large(1), large(2), large(3), large(4),
	}
}

func (s *Store) editAttr(ino uint64, edit func(*Attr)) {
	a := s.attr(ino)
	if s.tree.err == nil {
		edit(&a)
		s.putAttr(ino, a)
	}
}

func (s *Store) Stat(ino uint64) (a Attr, err error) {
	err = s.view(func() error {
		a = s.attr(ino)
		return nil
	})
	return a, err
}

// SetAttr lets edit change an inode's permissions, owners and times.
func (s *Store) SetAttr(ino uint64, edit func(*Attr)) error {
	return s.update(func() error {
		s.editAttr(ino, edit)
		return nil
	})
}

func (s *Store) Readlink(ino uint64) (target string, err error) {
	err = s.view(func() error {
		var ok bool
		if target, ok = s.tree.get(key(ino, kindTarget, "")); !ok {
			return unix.EINVAL
		}
		return nil
	})
	return target, err
}

// Release deletes an inode that has no name. One that has is left alone.
func (s *Store) Release(ino uint64) error {
	if a, err := s.Stat(ino); err != nil || a.Links > 0 {
		return err
	}
	return s.update(func() error {
		if _, err := s.unmap(ino, 0, maxFileBlocks); err != nil {
			return err
		}
		all := key(ino, 0, "")[:8]
		for {
			k, _, ok := s.tree.first(all, all)
			if !ok {
				break
			}
			s.delete(k)
		}
		s.delete(numberKey(0, kindOrphan, ino))
		return nil
	})
}

// ReleaseOrphans deletes the files that were open without a name when the
// guest last stopped. It is for a boot: restored memory still has them open.
func (s *Store) ReleaseOrphans() error {
	var orphans []uint64
	err := s.view(func() error {
		prefix := key(0, kindOrphan, "")
		s.tree.each(prefix, prefix, func(k, _ string) bool {
			orphans = append(orphans, numberIn(k[keyPrefix:]))
			return true
		})
		return nil
	})
	for i := 0; err == nil && i < len(orphans); i++ {
		err = s.Release(orphans[i])
	}
	return err
}

// maxXattrBytes bounds one inode's extended attributes, names included.
const maxXattrBytes = 64<<10 + 512

// Xattrs gives all the extended attributes of an inode.
func (s *Store) Xattrs(ino uint64) (all map[string]string, err error) {
	err = s.view(func() error {
		all = s.xattrs(ino)
		return nil
	})
	return all, err
}

func (s *Store) xattrs(ino uint64) map[string]string {
	all, prefix := map[string]string{}, key(ino, kindXattr, "")
	s.tree.each(prefix, prefix, func(k, value string) bool {
		all[k[keyPrefix:]] = value
		return true
	})
	return all
}

// SetXattr takes the flags of setxattr(2).
func (s *Store) SetXattr(ino uint64, name, value string, flags uint32, now int64) error {
	return s.update(func() error {
		all := s.xattrs(ino)
		_, exists := all[name]
		all[name] = value
		size := 0
		for name, value := range all {
			size += itemHeader + keyPrefix + len(name) + len(value)
		}
		switch {
		case exists && flags&unix.XATTR_CREATE != 0:
			return unix.EEXIST
		case !exists && flags&unix.XATTR_REPLACE != 0:
			return unix.ENODATA
		case len(name) > MaxName:
			return unix.ERANGE
		case size > maxXattrBytes:
			return unix.ENOSPC
		}
		admit := s.admit
		if len(value) == 1 && (name == "trusted.overlay.opaque" || name == "user.overlay.opaque") {
			admit = s.admitMark
		}
		if err := admit(int64(len(name) + len(value))); err != nil {
			return err
		}
		s.put(key(ino, kindXattr, name), value)
		s.editAttr(ino, func(a *Attr) { a.Ctime = now })
		return nil
	})
}

func (s *Store) RemoveXattr(ino uint64, name string, now int64) error {
	return s.update(func() error {
		if _, ok := s.tree.get(key(ino, kindXattr, name)); !ok {
			return unix.ENODATA
		}
		s.delete(key(ino, kindXattr, name))
		s.editAttr(ino, func(a *Attr) { a.Ctime = now })
		return nil
	})
}
