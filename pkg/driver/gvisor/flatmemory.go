package gvisor

import (
	"fmt"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
)

// Flat memory, of format 1, has all its pages in one file. It is restored by the
// program that wrote it, which goes on writing flat memory until the guest boots again.
const (
	flatPagesFile = "pages"
	sizesFile     = "sizes.json"
	sizesFormat   = 1
)

type flatSizes [3]int64

func isFlat(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, flatPagesFile))
	return err == nil
}

func sizesOf(files memoryFiles) (sizes flatSizes, err error) {
	for i, f := range files {
		info, err := f.Stat()
		if err != nil {
			return sizes, err
		}
		sizes[i] = info.Size()
	}
	return sizes, nil
}

func finishFlat(dir string, files memoryFiles) error {
	sizes, err := sizesOf(files)
	if err == nil {
		err = files[2].Sync()
	}
	if err != nil {
		return err
	}
	return durable.WriteRecord(filepath.Join(dir, sizesFile), sizesFormat, sizes)
}

// openFlat checks the sizes, since the memory may have no checksums. The caller closes the files, even after an error.
func openFlat(dir string) (memoryFiles, error) {
	var want flatSizes
	if err := durable.ReadRecord(filepath.Join(dir, sizesFile), sizesFormat, &want); err != nil {
		return nil, err
	}
	files, err := openMemoryFiles(dir, os.O_RDONLY, stateFile, indexFile, flatPagesFile)
	if err != nil {
		return nil, err
	}
	have, err := sizesOf(files)
	if err == nil && have != want {
		err = fmt.Errorf("its files have the sizes %v, not %v", have, want)
	}
	return files, err
}
