// Package filesum notices damage to large files that must never change.
package filesum

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"sbx/internal/sys/durable"
)

const (
	// chunk is part of the format. It fits a CPU's cache, so hashing adds little to reading.
	chunk = 256 << 10
	// More than maxReaders would only wait for the host's memory.
	maxReaders = 4
)

// ErrDamaged is in the error for a file that is not as it was written.
var ErrDamaged = errors.New("is damaged")

// A Sum describes a file's contents. A hole counts as its zeros, since copies and archives turn one into the other.
type Sum struct {
	Bytes int64 `json:"bytes"`
	// Hash adds up XXH64(offset, XXH64(chunk)) over the chunks that are not all zeros.
	Hash uint64 `json:"hash,string"`
}

// Of reads a file, on several threads.
func Of(ctx context.Context, path string) (Sum, error) {
	f, err := os.Open(path)
	if err != nil {
		return Sum{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return Sum{}, err
	}
	var offsets []int64
	err = durable.EachExtent(f, func(offset, length int64) error {
		for at := offset / chunk * chunk; at < offset+length; at += chunk {
			if len(offsets) == 0 || offsets[len(offsets)-1] != at {
				offsets = append(offsets, at)
			}
		}
		return nil
	})
	if err != nil {
		return Sum{}, err
	}
	var next atomic.Int64
	var total atomic.Uint64
	var group errgroup.Group
	zeros := make([]byte, min(chunk, info.Size()))
	for range min(runtime.NumCPU(), maxReaders, len(offsets)) {
		group.Go(func() error {
			buffer := make([]byte, len(zeros))
			for i := next.Add(1) - 1; i < int64(len(offsets)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				n, err := f.ReadAt(buffer, offsets[i])
				if err != nil && !errors.Is(err, io.EOF) {
					return err
				}
				if !bytes.Equal(buffer[:n], zeros[:n]) {
					total.Add(placed(offsets[i], xxhash.Sum64(buffer[:n])))
				}
			}
			return context.Cause(ctx)
		})
	}
	err = group.Wait()
	return Sum{info.Size(), total.Load()}, err
}

func placed(offset int64, hash uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:], uint64(offset))
	binary.LittleEndian.PutUint64(both[8:], hash)
	return xxhash.Sum64(both[:])
}

// Check reads the file. An error without [ErrDamaged] says nothing about it, and may pass.
func (s Sum) Check(ctx context.Context, path string) error {
	if err := s.CheckSize(path); err != nil {
		return err
	}
	now, err := Of(ctx, path)
	switch {
	case errors.Is(err, syscall.EIO):
		return fmt.Errorf("%s %w: the host cannot read it", path, ErrDamaged)
	case err == nil && now != s:
		return fmt.Errorf("%s %w: it fails its checksum", path, ErrDamaged)
	}
	return err
}

// CheckSize is the part of Check that reads nothing.
func (s Sum) CheckSize(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s %w: it is missing", path, ErrDamaged)
	case err == nil && info.Size() != s.Bytes:
		return fmt.Errorf("%s %w: it has %d bytes instead of %d", path, ErrDamaged, info.Size(), s.Bytes)
	}
	return err
}
