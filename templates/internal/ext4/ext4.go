// Package ext4 makes read-only ext4 images from tar archives, with no
// privilege and no other program.
package ext4

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// Revision changes whenever an archive would give a different image.
const Revision = "2"

// The layout that the converter writes.
const (
	blockSize      = 4096
	descriptorsAt  = blockSize
	descriptorSize = 32
	inodeBitmapAt  = 4 // in a group's descriptor

	superblockAt     = 1024
	inodesAt         = superblockAt + 0x00
	inodesPerGroupAt = superblockAt + 0x28
	uuidAt           = superblockAt + 0x68
)

// RoomFor allows for an archive that may not fit in the converter's own limit of 16 GiB.
func RoomFor(archiveBytes int64) tar2ext4.Option {
	// Each small file takes a whole block, a quarter of which is its size in the archive.
	return tar2ext4.MaximumDiskSize(max(16<<30, 5*archiveBytes))
}

// FromTar writes the archive's tree to the new file path. Owners, modes, hard
// links, device nodes and extended attributes are kept.
func FromTar(archive io.Reader, path string, options ...tar2ext4.Option) (err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := tar2ext4.Convert(bufio.NewReaderSize(archive, 1<<20), f, options...); err != nil {
		return fmt.Errorf("make an ext4 image: %w", err)
	}
	// The converter leaves the UUID zero. Overlayfs with index=on relies on it
	// to tell the lower file system that an upper one was made for.
	var uuid [16]byte
	rand.Read(uuid[:])
	if _, err := f.WriteAt(uuid[:], uuidAt); err != nil {
		return err
	}
	return padInodeBitmaps(f)
}

// padInodeBitmaps sets the bits past each group's last inode. The converter
// leaves them clear, which e2fsck calls an error.
func padInodeBitmaps(f *os.File) error {
	var readErr error
	number := func(at int64) int64 {
		var b [4]byte
		_, err := f.ReadAt(b[:], at)
		readErr = errors.Join(readErr, err)
		return int64(binary.LittleEndian.Uint32(b[:]))
	}
	inodes, perGroup := number(inodesAt), number(inodesPerGroupAt)
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-perGroup/8))
	for group := int64(0); group*perGroup < inodes; group++ {
		bitmap := number(descriptorsAt + group*descriptorSize + inodeBitmapAt)
		if readErr != nil {
			break
		}
		if _, err := f.WriteAt(padding, bitmap*blockSize+perGroup/8); err != nil {
			return err
		}
	}
	return readErr
}
