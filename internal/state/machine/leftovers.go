package machine

import (
	"errors"
	"os"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// Tidy deletes what only a running machine needs. The caller holds the
// workspace's lock, or knows that nobody can take it.
func Tidy(dir layout.Workspace) error {
	m := dir.Machine()
	return errors.Join(os.RemoveAll(dir.Run()), os.RemoveAll(m.NextMemory()), os.RemoveAll(m.SpentMemory()))
}

// Crashed reports whether the last guest in dir, which is neither running nor
// paused, ended without being stopped.
func Crashed(dir layout.Workspace) bool {
	_, err := os.Stat(dir.Unclean())
	return err == nil
}

// DropMemory gives up the saved memory of a workspace that is not running.
func DropMemory(dir layout.Workspace) error {
	if err := Tidy(dir); err != nil {
		return err
	}
	if err := ConsumeMemory(dir.Machine()); err != nil {
		return err
	}
	return errors.Join(Tidy(dir), os.RemoveAll(dir.Unclean()))
}

// ConsumeMemory makes sure that saved memory is never restored again. It must be
// durable before the guest can write to the disk.
func ConsumeMemory(m layout.Machine) error {
	if !HasMemory(m) {
		return nil
	}
	err := durable.Rename(m.Memory(), m.SpentMemory())
	if err != nil && !HasMemory(m) {
		// Only the flush failed. The guest has not run, so its memory is still good.
		return errors.Join(err, os.Rename(m.SpentMemory(), m.Memory()))
	}
	return err
}
