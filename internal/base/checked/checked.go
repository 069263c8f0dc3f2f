// Package checked lets one search for damage read a file once, however many disks share it.
package checked

import (
	"context"
	"os"
	"sync"
	"syscall"
)

type soundKey struct{}

// Remember gives a context under which [Once] repeats no check that has passed.
func Remember(ctx context.Context) context.Context {
	return context.WithValue(ctx, soundKey{}, new(sync.Map))
}

type part struct {
	device, inode  uint64
	offset, length int64
}

// Once reports whether some bytes of a file pass check, or have passed it under any of its names.
func Once(ctx context.Context, file os.FileInfo, offset, length int64, check func() bool) bool {
	sound, ok := ctx.Value(soundKey{}).(*sync.Map)
	if !ok {
		return check()
	}
	st := file.Sys().(*syscall.Stat_t)
	p := part{uint64(st.Dev), st.Ino, offset, length} //nolint:unconvert // The device is narrower on macOS.
	if _, known := sound.Load(p); known {
		return true
	}
	if ok = check(); ok {
		sound.Store(p, true)
	}
	return ok
}
