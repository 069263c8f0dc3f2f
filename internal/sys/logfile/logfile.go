// Package logfile keeps logs of bounded size.
package logfile

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// MaxBytes is the size at which a log is rotated. One older file is kept.
const MaxBytes = 1 << 20

func older(path string) string { return path + ".1" }

// A Writer appends to a log. It never fails: a guest must not stall or die
// because its console cannot be stored.
type Writer struct {
	path string

	mu   sync.Mutex
	f    *os.File
	size int64
}

func New(path string) *Writer { return &Writer{path: path} }

func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.f != nil && w.size >= MaxBytes {
		w.f.Close()
		w.f = nil
		_ = os.Rename(w.path, older(w.path))
	}
	if w.f == nil {
		f, err := os.OpenFile(w.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return len(p), nil
		}
		w.f = f
		w.size, _ = f.Seek(0, io.SeekEnd)
	}
	n, _ := w.f.Write(p)
	w.size += int64(n)
	return len(p), nil
}

// OpenCrashLog opens a file for a background process's stderr, which only a
// crash writes to. It is emptied once it has grown large.
func OpenCrashLog(path string) (*os.File, error) {
	flag := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(path); err == nil && info.Size() > MaxBytes {
		flag |= os.O_TRUNC
	}
	return os.OpenFile(path, flag, 0o600)
}

// Copy writes the log to w, oldest first. A log that does not exist is empty.
func Copy(w io.Writer, path string) error {
	if _, err := copyFrom(w, older(path), nil, 0); err != nil {
		return err
	}
	_, err := copyFrom(w, path, nil, 0)
	return err
}

// Follow is Copy, and then goes on with what is added until ctx ends.
func Follow(ctx context.Context, w io.Writer, path string) error {
	_, err := copyFrom(w, older(path), nil, 0)
	var at position
	for err == nil {
		if now, statErr := os.Stat(path); statErr == nil && at.file != nil && !os.SameFile(now, at.file) {
			if _, err := copyFrom(w, older(path), at.file, at.offset); err != nil {
				return err
			}
		}
		at, err = copyFrom(w, path, at.file, at.offset)
		select {
		case <-ctx.Done():
			return err
		case <-time.After(200 * time.Millisecond):
		}
	}
	return err
}

type position struct {
	file   fs.FileInfo
	offset int64
}

// copyFrom copies path, skipping offset bytes if it is still the file seen.
func copyFrom(w io.Writer, path string, seen fs.FileInfo, offset int64) (position, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return position{seen, offset}, nil
	}
	if err != nil {
		return position{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return position{}, err
	}
	if seen == nil || !os.SameFile(info, seen) {
		offset = 0
	}
	n, err := io.Copy(w, io.NewSectionReader(f, offset, max(info.Size()-offset, 0)))
	return position{info, offset + n}, err
}
