package gvisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/internal/memlayer"
)

// A memory directory has these, the layers of the pages, and the sums of all.
const (
	bundleDir = "kit"
	stateFile = "state" // the kernel's objects
	indexFile = "index" // which pages the kernel has
	// changesFile is the sandbox's account of the new layer. It is gone when the directory is complete.
	changesFile = "changes"
)

type memoryFiles []*os.File

func (m memoryFiles) close() {
	for _, f := range m {
		f.Close()
	}
}

// revoke closes the files, and takes from the sandbox any access to them that it has kept.
func (m memoryFiles) revoke() (err error) {
	m.close()
	for _, f := range m {
		err = errors.Join(err, durable.Revoke(f.Name()))
	}
	return err
}

func openMemoryFiles(dir string, flag int, names ...string) (files memoryFiles, err error) {
	for _, name := range names {
		f, err := os.OpenFile(filepath.Join(dir, name), flag, 0o600)
		if err != nil {
			files.close()
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

// memory restores and saves the memory of one sandbox.
type memory struct {
	bundle string
	// bundleSums are those of the bundle's files, once they are known.
	bundleSums filesum.Sums
	// limit is the most that the pages can add up to.
	limit int64
	// stack is nil for a sandbox whose program writes flat memory.
	stack *memlayer.Stack
}

// pass gives a sandbox the saved memory in dir. The caller closes the files.
func (m *memory) pass(l *sandboxSpec, dir string) (files memoryFiles, err error) {
	sums, err := filesum.Read(dir)
	if err != nil {
		return nil, err
	}
	m.rememberBundle(sums)
	var saved memlayer.Reader
	if isFlat(dir) {
		m.stack = nil
		files, err = openFlat(dir)
	} else if files, err = openMemoryFiles(dir, os.O_RDONLY, stateFile, indexFile, memlayer.IndexFile); err == nil {
		saved, err = m.stack.Restore(dir, sums, m.limit)
	}
	if err != nil {
		files.close()
		return nil, err
	}
	for _, f := range files {
		l.config.Memory = append(l.config.Memory, l.pass(f))
	}
	for number, f := range saved.Layers {
		l.config.MemoryLayers, files = append(l.config.MemoryLayers, control.Layer{Number: number, File: l.pass(f)}), append(files, f)
	}
	return files, nil
}

func (m *memory) rememberBundle(sums filesum.Sums) {
	m.bundleSums = maps.Clone(sums)
	maps.DeleteFunc(m.bundleSums, func(name string, _ filesum.Sum) bool { return !strings.HasPrefix(name, bundleDir+"/") })
}

// begin makes dir with the bundle and the files for the sandbox to fill, and prepares the request for that.
func (m *memory) begin(ctx context.Context, dir string, request *control.Request) (files memoryFiles, err error) {
	const create = os.O_RDWR | os.O_CREATE | os.O_EXCL
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if err := linkDir(m.bundle, filepath.Join(dir, bundleDir)); err != nil {
		return nil, err
	}
	if m.stack == nil {
		return openMemoryFiles(dir, create, stateFile, indexFile, flatPagesFile)
	}
	if files, err = openMemoryFiles(dir, create, stateFile, indexFile, changesFile); err != nil {
		return nil, err
	}
	var layer *os.File
	if layer, request.Capture, err = m.stack.Begin(ctx, dir); err != nil {
		files.close()
		return nil, err
	}
	return append(files, layer), nil
}

// finish completes the directory once the sandbox has filled the files, and puts it on stable storage.
func (m *memory) finish(ctx context.Context, dir string, files memoryFiles) (err error) {
	if err := errors.Join(files[0].Sync(), files[1].Sync(), durable.Sync(filepath.Join(dir, bundleDir, bundleAgent), filepath.Join(dir, bundleDir))); err != nil {
		return err
	}
	var sums filesum.Sums
	if m.stack == nil {
		if err = cmp.Or(finishFlat(dir, files), files.revoke()); err == nil {
			sums, err = filesum.Write(ctx, dir, m.bundleSums)
		}
	} else {
		var changes memlayer.Index
		changes, err = memlayer.ReadIndex(files[2], m.limit)
		if err = errors.Join(err, files.revoke(), os.Remove(files[2].Name())); err == nil {
			sums, err = m.stack.Push(ctx, dir, changes, m.bundleSums)
		}
	}
	if err == nil {
		m.rememberBundle(sums)
	}
	return err
}

// unusableIfDamaged leaves alone the host's passing troubles, which are no reason to give up memory.
func unusableIfDamaged(err error) error {
	var errno syscall.Errno
	if errors.As(err, &errno) && !errors.Is(errno, fs.ErrNotExist) || errors.Is(err, durable.ErrNewer) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %w", driver.ErrMemoryUnusable, err)
}
