package store

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"
)

const (
	// MaxName is the longest name in a directory, in bytes.
	MaxName = 255
	// inodeBytes is about what a new file adds to the tree, beside its name.
	inodeBytes = 128
)

// An Entry is a name in a directory.
type Entry struct {
	Name string
	Ino  uint64
	Type uint32 // the S_IFMT part of the mode
}

func decodeEntry(name, value string) Entry {
	if len(value) != 9 {
		return Entry{Name: name}
	}
	return Entry{name, numberIn(value), uint32(value[8]) << 12}
}

func (s *Store) entry(dir uint64, name string) (Entry, error) {
	if len(name) > MaxName {
		return Entry{}, unix.ENAMETOOLONG
	}
	value, ok := s.tree.get(key(dir, kindEntry, name))
	if !ok {
		return Entry{}, unix.ENOENT
	}
	return decodeEntry(name, value), nil
}

func (s *Store) Lookup(dir uint64, name string) (e Entry, err error) {
	err = s.view(func() error {
		e, err = s.entry(dir, name)
		return err
	})
	return e, err
}

// List gives the entries of a directory in the order of their names.
func (s *Store) List(dir uint64) (entries []Entry, err error) {
	err = s.view(func() error {
		prefix := key(dir, kindEntry, "")
		s.tree.each(prefix, prefix, func(k, value string) bool {
			entries = append(entries, decodeEntry(k[keyPrefix:], value))
			return true
		})
		return nil
	})
	return entries, err
}

func (s *Store) isEmpty(dir uint64) bool {
	prefix := key(dir, kindEntry, "")
	_, _, found := s.tree.first(prefix, prefix)
	return !found
}

func (s *Store) checkNew(dir uint64, name string) error {
	switch _, err := s.entry(dir, name); {
	case err == nil:
		return unix.EEXIST
	case len(name) > MaxName:
		return err
	case s.attr(dir).Links == 0:
		return unix.ENOENT
	}
	return nil
}

// attach and detach keep a directory's own attributes right, but not those of what it names.
func (s *Store) attach(dir uint64, e Entry, now int64) {
	value := append(binary.BigEndian.AppendUint64(make([]byte, 0, 9), e.Ino), byte(e.Type>>12))
	s.put(key(dir, kindEntry, e.Name), string(value))
	s.editAttr(dir, func(a *Attr) {
		if a.Mtime, a.Ctime = now, now; e.Type == unix.S_IFDIR {
			a.Links++
		}
	})
}

func (s *Store) detach(dir uint64, e Entry, now int64) {
	s.delete(key(dir, kindEntry, e.Name))
	s.editAttr(dir, func(a *Attr) {
		if a.Mtime, a.Ctime = now, now; e.Type == unix.S_IFDIR {
			a.Links--
		}
	})
}

// Create makes an inode with the mode, owners, device and times of a, and for
// a symbolic link the given target. With an empty name it is an orphan.
func (s *Store) Create(dir uint64, name string, a Attr, target string) (ino uint64, err error) {
	a.Links, a.Size, a.Blocks = 1, int64(len(target)), 0
	if a.IsDir() {
		a.Links, a.Size = 2, BlockSize
	}
	err = s.update(func() error {
		if err := s.checkNew(dir, name); err != nil {
			return err
		}
		if len(target) >= unix.PathMax {
			return unix.ENAMETOOLONG
		}
		admit := s.admit
		if a.Type() == unix.S_IFCHR && a.Major == 0 && a.Minor == 0 {
			admit = s.admitMark
		}
		if err := admit(int64(inodeBytes + len(name) + len(target))); err != nil {
			return err
		}
		ino = s.nextIno
		s.nextIno++
		if name == "" {
			a.Links = 0
			s.put(numberKey(0, kindOrphan, ino), "")
		} else {
			s.attach(dir, Entry{name, ino, a.Type()}, a.Ctime)
		}
		s.putAttr(ino, a)
		if a.Type() == unix.S_IFLNK {
			s.put(key(ino, kindTarget, ""), target)
		}
		return nil
	})
	return ino, err
}

// Link gives one more name to an inode, which may be an orphan.
func (s *Store) Link(dir uint64, name string, ino uint64, now int64) error {
	return s.update(func() error {
		a := s.attr(ino)
		switch err := s.checkNew(dir, name); {
		case err != nil:
			return err
		case a.IsDir():
			return unix.EPERM
		case a.Links == math.MaxUint32:
			return unix.EMLINK
		}
		if err := s.admit(int64(inodeBytes + len(name))); err != nil {
			return err
		}
		if a.Links == 0 {
			s.delete(numberKey(0, kindOrphan, ino))
		}
		a.Links, a.Ctime = a.Links+1, now
		s.putAttr(ino, a)
		s.attach(dir, Entry{name, ino, a.Type()}, now)
		return nil
	})
}

// Unlink removes the name of a file or an empty directory. An inode that has
// lost its last name is an orphan until [Store.Release].
func (s *Store) Unlink(dir uint64, name string, now int64) error {
	return s.update(func() error {
		e, err := s.entry(dir, name)
		if err != nil {
			return err
		}
		if e.Type == unix.S_IFDIR && !s.isEmpty(e.Ino) {
			return unix.ENOTEMPTY
		}
		s.unlink(dir, e, now)
		return nil
	})
}

func (s *Store) unlink(dir uint64, e Entry, now int64) {
	s.detach(dir, e, now)
	s.editAttr(e.Ino, func(a *Attr) {
		if a.Links, a.Ctime = a.Links-1, now; a.IsDir() {
			a.Links = 0
		}
		if a.Links == 0 {
			s.put(numberKey(0, kindOrphan, e.Ino), "")
		}
	})
}

// Rename moves a name, unlinking what it replaces, or with exchange swaps two.
// The caller has made sure that no directory moves below itself.
func (s *Store) Rename(fromDir uint64, fromName string, toDir uint64, toName string, exchange bool, now int64) error {
	return s.update(func() error {
		from, err := s.entry(fromDir, fromName)
		if err != nil {
			return err
		}
		to, err := s.entry(toDir, toName)
		switch {
		case err != nil && !exchange:
			err = s.checkNew(toDir, toName)
		case err != nil || to.Ino == from.Ino:
			return err
		case exchange:
			s.detach(toDir, to, now)
		case from.Type == unix.S_IFDIR && to.Type != unix.S_IFDIR:
			err = unix.ENOTDIR
		case from.Type != unix.S_IFDIR && to.Type == unix.S_IFDIR:
			err = unix.EISDIR
		case to.Type == unix.S_IFDIR && !s.isEmpty(to.Ino):
			err = unix.ENOTEMPTY
		default:
			s.unlink(toDir, to, now)
		}
		if err != nil {
			return err
		}
		s.detach(fromDir, from, now)
		s.moveTo(toDir, toName, from, now)
		if exchange {
			s.moveTo(fromDir, fromName, to, now)
		}
		return nil
	})
}

func (s *Store) moveTo(dir uint64, name string, e Entry, now int64) {
	e.Name = name
	s.attach(dir, e, now)
	s.editAttr(e.Ino, func(a *Attr) { a.Ctime = now })
}
