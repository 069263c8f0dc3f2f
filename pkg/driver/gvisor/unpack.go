package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/pkg/driver"
	"sbx/pkg/driver/gvisor/internal/control"
)

var _ driver.Unpacker = (*machine)(nil)

// CanUnpack is also false for an older kernel, which does not know the request.
func (m *machine) CanUnpack(ctx context.Context, dir string) bool {
	_, err := m.finish(ctx, control.Request{Op: control.Unpack, Dir: []byte(dir)})
	return err == nil
}

func (m *machine) Unpack(ctx context.Context, dir string, archive io.Reader) error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	defer w.Close()
	_, _ = unix.FcntlInt(r.Fd(), unix.F_SETPIPE_SZ, 1<<20) // A small pipe is only slower.
	// The end of the pipe is what stops the kernel.
	defer context.AfterFunc(ctx, func() { w.Close() })()
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(w, archive)
		copied <- err
		w.Close()
	}()
	_, err = m.finish(ctx, control.Request{Op: control.Unpack, Dir: []byte(dir)}, r)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case err := <-copied:
		// To the kernel, an archive that breaks off between two files looks whole.
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
	default:
	}
	if errors.Is(err, unix.ENOSPC) {
		return problem.New(problem.Unavailable, "unpack into %s: %s", dir, unix.ENOSPC.Error()).
			Next("give the workspace a larger --disk, or free some space on the host")
	}
	return err
}
