package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/control"
)

// A memory directory has the files that the kernel wrote, their sizes, and the bundle.
const (
	bundleDir   = "kit"
	sizesName   = "sizes.json"
	sizesFormat = 1
)

type memoryFiles []*os.File

func memoryNames() [control.MemoryFiles]string { return [...]string{"state", "index", "pages"} }

func (m memoryFiles) close() {
	for _, f := range m {
		f.Close()
	}
}

func openMemoryFiles(dir string, flag int) (files memoryFiles, err error) {
	for _, name := range memoryNames() {
		f, err := os.OpenFile(filepath.Join(dir, name), flag, 0o600)
		if err != nil {
			files.close()
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func (m memoryFiles) sizes() (sizes [control.MemoryFiles]int64, err error) {
	for i, f := range m {
		info, err := f.Stat()
		if err != nil {
			return sizes, err
		}
		sizes[i] = info.Size()
	}
	return sizes, nil
}

// createMemory makes dir with the bundle and the files for the kernel to fill.
func createMemory(dir, bundle string) (memoryFiles, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if err := linkDir(bundle, filepath.Join(dir, bundleDir)); err != nil {
		return nil, err
	}
	return openMemoryFiles(dir, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
}

// finish puts the filled directory on stable storage.
func (m memoryFiles) finish(dir string) error {
	sizes, err := m.sizes()
	for i := len(m) - 1; err == nil && i >= 0; i-- {
		err = m[i].Sync()
	}
	if err == nil {
		err = durable.Sync(filepath.Join(dir, bundleDir, bundleAgent), filepath.Join(dir, bundleDir))
	}
	if err != nil {
		return err
	}
	return durable.WriteRecord(filepath.Join(dir, sizesName), sizesFormat, sizes)
}

// openMemory checks the sizes, since the pages are read only after the guest
// has begun to run, when it is too late to boot instead.
func openMemory(dir string) (memoryFiles, error) {
	var want [control.MemoryFiles]int64
	if err := durable.ReadRecord(filepath.Join(dir, sizesName), sizesFormat, &want); err != nil {
		return nil, unusableIfDamaged(err)
	}
	files, err := openMemoryFiles(dir, os.O_RDONLY)
	if err != nil {
		return nil, unusableIfDamaged(err)
	}
	have, err := files.sizes()
	if err == nil && have != want {
		err = fmt.Errorf("%w: its files have the sizes %v, not %v", driver.ErrMemoryUnusable, have, want)
	}
	if err != nil {
		files.close()
		return nil, err
	}
	return files, nil
}

// unusableIfDamaged leaves alone the host's passing troubles, which are no reason to give up memory.
func unusableIfDamaged(err error) error {
	var errno syscall.Errno
	if errors.As(err, &errno) && errno != syscall.ENOENT || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
}
