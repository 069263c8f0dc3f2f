package microvm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/base/checked"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
)

// A file that never changes again has its checksums beside it: the magic, its
// length, a CRC-32C for each chunk up to the last with data, and one of all that.
const (
	sumsSuffix = ".sums"
	sumsMagic  = "sbxsums1"
	// SumChunk is the size of a cluster of qcow2.
	SumChunk = 64 << 10

	sumsHeader = len(sumsMagic) + 8
	// maxSumsBytes covers the largest file that an archive can have.
	maxSumsBytes = 257 << 20
)

var le = binary.LittleEndian

func castagnoli(b []byte) uint32 { return crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)) }

// SumsOf names the checksums of a file.
func SumsOf(path string) string { return path + sumsSuffix }

// HasSums reports whether a file has checksums, and so must not be written to.
func HasSums(path string) bool {
	_, err := os.Lstat(SumsOf(path))
	return err == nil
}

// sumChunks reads only the chunks that have data. It gives each checksum
// relative to that of zeros, so that a hole has zero.
func sumChunks(ctx context.Context, f *os.File) (sums []uint32, err error) {
	b := make([]byte, SumChunk)
	ofZeros := castagnoli(b)
	err = durable.EachExtent(f, func(offset, length int64) error {
		for i := max(offset/SumChunk, int64(len(sums))); i*SumChunk < offset+length && ctx.Err() == nil; i++ {
			n, err := f.ReadAt(b, i*SumChunk)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			clear(b[n:])
			sums = append(append(sums, make([]uint32, i-int64(len(sums)))...), castagnoli(b)^ofZeros)
		}
		return context.Cause(ctx)
	})
	return sums, err
}

// WriteSums gives a file its checksums, unless it has them.
func WriteSums(ctx context.Context, path string) error {
	if HasSums(path) {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	sums, err := sumChunks(ctx, f)
	if err != nil {
		return err
	}
	b := le.AppendUint64([]byte(sumsMagic), uint64(size))
	for _, sum := range sums {
		b = le.AppendUint32(b, sum)
	}
	return durable.WriteFile(SumsOf(path), le.AppendUint32(b, castagnoli(b)), 0o600)
}

// ShareWithSums is [durable.Share] for the named files of a directory, and for their checksums if they have any.
func ShareWithSums(src, dst string, names ...string) error {
	for _, name := range names {
		if err := shareWithSums(filepath.Join(src, name), filepath.Join(dst, name)); err != nil {
			return err
		}
	}
	return nil
}

func shareWithSums(src, dst string) error {
	if err := durable.Share(src, dst); err != nil {
		return err
	}
	if err := durable.Share(SumsOf(src), SumsOf(dst)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// CheckSums compares a file with its checksums, if it has any. It passes over
// the chunks for which needed, if given, returns false.
func CheckSums(ctx context.Context, path string, needed func(offset int64) bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	size, want, err := readSums(SumsOf(path))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case size != info.Size():
		return fmt.Errorf("%s has %d bytes, and should have %d", path, info.Size(), size)
	}
	var have []uint32
	differs := func(i int) bool { return entry(have, i) != entry(want, i) }
	if checked.Once(ctx, info, 0, size, func() bool {
		have, err = sumChunks(ctx, f)
		for i := range max(len(have), len(want)) {
			if differs(i) {
				return false
			}
		}
		return err == nil
	}) || err != nil {
		return err
	}
	for i := range max(len(have), len(want)) {
		if offset := int64(i) * SumChunk; differs(i) && (needed == nil || needed(offset)) {
			return mismatch(path, offset)
		}
	}
	return nil
}

// CheckChunks is [CheckSums] for a few chunks, and reads no others.
func CheckChunks(ctx context.Context, path string, offsets []int64) error {
	_, want, err := readSums(SumsOf(path))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, driver.ErrNothingLost) {
		return nil
	} else if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	b := make([]byte, SumChunk)
	ofZeros := castagnoli(b)
	for _, offset := range offsets {
		n, _ := f.ReadAt(b, offset) // What cannot be read fails its checksum.
		if clear(b[n:]); castagnoli(b)^ofZeros != entry(want, int(offset/SumChunk)) {
			return mismatch(path, offset)
		}
	}
	return context.Cause(ctx)
}

func mismatch(path string, offset int64) error {
	return fmt.Errorf("%s fails its checksum in the 64 kB from byte %d", path, offset)
}

func entry(sums []uint32, i int) uint32 {
	if i < len(sums) {
		return sums[i]
	}
	return 0
}

func readSums(path string) (size int64, sums []uint32, err error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, nil, err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, maxSumsBytes))
	if err != nil {
		return 0, nil, err
	}
	end := len(b) - 4
	if end < sumsHeader || string(b[:len(sumsMagic)]) != sumsMagic || castagnoli(b[:end]) != le.Uint32(b[end:]) {
		return 0, nil, fmt.Errorf("%s is damaged, so the file beside it cannot be checked: %w", path, driver.ErrNothingLost)
	}
	for i := sumsHeader; i+4 <= end; i += 4 {
		sums = append(sums, le.Uint32(b[i:]))
	}
	return int64(le.Uint64(b[len(sumsMagic):])), sums, nil
}

// Worst gives the first error that has cost data, or else the first.
func Worst(errs ...error) (worst error) {
	for _, err := range errs {
		if err != nil && (worst == nil || errors.Is(worst, driver.ErrNothingLost) && !errors.Is(err, driver.ErrNothingLost)) {
			worst = err
		}
	}
	return worst
}
