// Package ext4 makes read-only ext4 images from tar archives, with no
// privilege and no other program.
package ext4

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"
)

// Revision changes whenever an archive would give a different image.
const Revision = "1"

// uuidOffset is that of s_uuid in the superblock.
const uuidOffset = 1024 + 0x68

// FromTar writes the archive's tree to the new file path. Owners, modes, hard
// links, device nodes and extended attributes are kept.
func FromTar(archive io.Reader, path string) (err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := tar2ext4.Convert(bufio.NewReaderSize(archive, 1<<20), f); err != nil {
		return fmt.Errorf("make an ext4 image: %w", err)
	}
	// The converter leaves the UUID zero. Overlayfs with index=on relies on it
	// to tell the lower file system that an upper one was made for.
	var uuid [16]byte
	rand.Read(uuid[:])
	_, err = f.WriteAt(uuid[:], uuidOffset)
	return err
}
