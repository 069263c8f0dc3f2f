// Package gitindex finishes a git index that was made on another machine.
package gitindex

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

// Path is where the index is in a checkout.
const Path = ".git/index"

// The layout of version 2, from gitformat-index(5).
const (
	signature  = "DIRC\x00\x00\x00\x02"
	headerSize = 12

	atCtime, atMtime  = 0, 8
	atDev, atInode    = 16, 20
	atUID, atGID      = 28, 32
	atSize, atName    = 36, 62
	entrySizeMultiple = 8
)

// Restamp fills in what only the file system knows (inode, owner and change
// time) for the files of a checkout that has just been unpacked. Without it the
// first `git status` reads every file.
//
// It touches only entries that have no inode and whose size and modification
// time are the file's, so an index that git wrote stays as it is. It edits the
// bytes in place because decoding them is slow in an emulated guest.
func Restamp(dir string) error {
	checkout, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer checkout.Close()
	index, err := checkout.ReadFile(Path)
	if err != nil {
		return err
	}
	top, err := checkout.Open(".")
	if err != nil {
		return err
	}
	defer top.Close()
	fd := int(top.Fd())
	if !Stamp(index, func(name string, file *unix.Stat_t) error {
		return unix.Fstatat(fd, name, file, unix.AT_SYMLINK_NOFOLLOW)
	}) {
		return nil
	}
	return checkout.WriteFile(Path, index, 0o644)
}

// Stamp is [Restamp] on the bytes of an index. It reports whether they are to be written back.
func Stamp(index []byte, lstat func(name string, file *unix.Stat_t) error) bool {
	if len(index) < headerSize+sha1.Size || !bytes.HasPrefix(index, []byte(signature)) {
		return false
	}
	body, changed := index[:len(index)-sha1.Size], false
	entries := body[headerSize:]
	for range binary.BigEndian.Uint32(index[len(signature):]) {
		if len(entries) <= atName {
			return false
		}
		name, _, _ := bytes.Cut(entries[atName:], []byte{0})
		size := (atName + len(name) + entrySizeMultiple) &^ (entrySizeMultiple - 1)
		if size > len(entries) {
			return false
		}
		changed = stamp(entries, lstat, string(name)) || changed
		entries = entries[size:]
	}
	sum := sha1.Sum(body)
	copy(index[len(body):], sum[:])
	return changed
}

func stamp(entry []byte, lstat func(string, *unix.Stat_t) error, name string) bool {
	get := func(at int) uint32 { return binary.BigEndian.Uint32(entry[at:]) }
	put := func(at int, value uint32) { binary.BigEndian.PutUint32(entry[at:], value) }
	var file unix.Stat_t
	if get(atInode) != 0 || get(atCtime) != 0 || lstat(name, &file) != nil ||
		get(atSize) != uint32(file.Size) || get(atMtime) != uint32(file.Mtim.Sec) {
		return false
	}
	put(atCtime, uint32(file.Ctim.Sec))
	put(atCtime+4, uint32(file.Ctim.Nsec))
	put(atDev, uint32(file.Dev))
	put(atInode, uint32(file.Ino))
	put(atUID, file.Uid)
	put(atGID, file.Gid)
	return true
}
