package warm

import (
	"context"
	"fmt"
	"os"
	"syscall"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/driver"
)

// A Source is what spares are restored from. The zero value has none.
type Source struct {
	key     string
	runtime driver.Runtime
	clone   func(ctx context.Context, dst layout.Machine) error
	// capture is set for a snapshot or a set-up.
	capture layout.Machine
	// lived is the machine, if it has a user's processes: a capture, or a base with a start. Its spares wait frozen.
	lived layout.Machine
}

// BaseSource is for workspaces that are a base and nothing more.
func (c *Cache) BaseSource(base Base) (Source, error) {
	key, err := base.Key()
	s := Source{key: key, runtime: base.Driver.Runtime, clone: func(ctx context.Context, dst layout.Machine) error { return c.CloneBase(ctx, base, dst) }}
	if !base.Start.IsZero() {
		s.lived = c.home.Base(key)
	}
	return s, err
}

// SetupSource is for those that are restored from a set-up, if there is one.
func (c *Cache) SetupSource(key string, runtime driver.Runtime) Source {
	return CaptureSource(c.home.Setup(key).Machine(), runtime, func(ctx context.Context, dst layout.Machine) error {
		_, err := c.setups.clone(ctx, key, c.home.Setup(key).Machine(), dst)
		return err
	})
}

// CaptureSource is for the machine in dir, which clone copies, if its memory can be restored on the runtime.
func CaptureSource(dir layout.Machine, runtime driver.Runtime, clone func(ctx context.Context, dst layout.Machine) error) Source {
	if saved, err := machine.ReadMemory(dir.Memory()); err != nil || saved.Runtime.Fingerprint != runtime.Fingerprint {
		return Source{}
	}
	return Source{identify(dir), runtime, clone, dir, dir}
}

// identify tells a capture from any that later takes its place.
func identify(dir layout.Machine) string {
	info, err := os.Stat(string(dir))
	if err != nil {
		return ""
	}
	return fmt.Sprint(dir, " ", info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano())
}

func (s Source) gone() bool { return s.capture != "" && identify(s.capture) != s.key }
