package store

import (
	"io"
	"os"
	"path/filepath"
)

// IsDisk reports whether dir has the head of a disk, whole or not.
func IsDisk(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, headName))
	return err == nil
}

// Check reads the whole tree of a disk on which no guest runs, and finds each
// file's blocks. Their contents have no checksums.
func Check(dir string) error {
	files, err := OpenFilesReadOnly(dir)
	if err != nil {
		return err
	}
	defer files.Close()
	boot, err := BootID()
	if err != nil {
		return err
	}
	s, err := Open(files, Options{Boot: boot})
	if err != nil {
		return err
	}
	defer s.Close()
	sizes := map[uint32]int64{}
	for _, l := range files.Layers {
		if sizes[l.Number], err = l.File.Seek(0, io.SeekEnd); err != nil {
			return err
		}
	}
	return s.view(func() (missing error) {
		s.tree.visit(s.tree.root, func(n *node) bool {
			n.eachExtent(func(e placed) {
				// The last block of a layer may be written only in part.
				if e.At.offset()+e.bytes()-BlockSize >= sizes[e.At.layer()] {
					missing = damaged("layer %d is gone or cut short", e.At.layer())
				}
			})
			return false
		})
		return missing
	})
}
