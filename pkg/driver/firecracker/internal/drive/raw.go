package drive

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
)

// A raw drive is served by sbx, or else Firecracker has the file itself.
type raw struct {
	Image
	file   *os.File
	size   int64
	broken atomic.Pointer[error]
}

func openRaw(i Image) (Drive, error) {
	f, err := os.OpenFile(i.RawPath(), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		f.Close()
		return nil, err
	}
	return &raw{Image: i, file: f, size: info.Size()}, nil
}

func (r *raw) Size() int64                   { return r.size }
func (r *raw) Settle() error                 { return r.Sync() }
func (r *raw) Reclaim(context.Context) error { return nil }
func (r *raw) Close()                        { r.file.Close() }

// Sync never succeeds after a failure. Linux may drop the pages that it failed to write, and says so only once.
func (r *raw) Sync() error {
	if err := r.file.Sync(); err != nil {
		// Without the cause's type, which could pass for one that is worth another try.
		r.broken.CompareAndSwap(nil, new(errors.New(err.Error())))
	}
	if err := r.broken.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *raw) Read(b []byte, offset int64) error {
	_, err := r.file.ReadAt(b, offset)
	return err
}

func (r *raw) Write(b []byte, offset int64) error {
	_, err := r.file.WriteAt(b, offset)
	return err
}

func (r *raw) Discard(offset, length int64) error {
	return os.NewSyscallError("punch a hole", unix.Fallocate(int(r.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length))
}

// Changes is the time of the last write.
func (r *raw) Changes() (uint64, error) {
	info, err := r.file.Stat()
	if err != nil {
		return 0, err
	}
	return uint64(info.ModTime().UnixNano()), nil
}

func (r *raw) BeginCapture(dir string) (Capture, error) {
	return &rawCapture{from: r.Image, to: Image{dir, r.Raw}}, nil
}

type rawCapture struct {
	from, to Image
	copied   bool
}

func (c *rawCapture) Freeze() error {
	err := durable.Copy(c.from.RawPath(), c.to.RawPath())
	c.copied = err == nil
	return err
}

func (c *rawCapture) Finish() error {
	if !c.copied {
		return nil
	}
	return durable.Sync(c.to.RawPath(), c.to.Dir)
}
