package container

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
)

// oldRoot is where the workspace is while a service's mounts are made.
const oldRoot = "/.sbx-workspace"

// Pivot makes root the root of the calling process, which must be the first of new namespaces.
// furnish may write to it before anything is mounted there, and so never into a checkout.
func Pivot(root string, mounts []agentproto.ServiceMount, furnish func() error) error {
	// Links in a source lead where they do in the workspace, and those in a target where they do in the service.
	mounts = slices.Clone(mounts)
	for i, m := range mounts {
		if m.Source == "" {
			continue
		}
		source, err := filepath.EvalSymlinks(m.Source)
		if err != nil {
			return err
		}
		mounts[i].Source = oldRoot + source
	}
	for _, step := range []func() error{
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return unix.Mount(root, root, "", unix.MS_BIND, "") },
		func() error { return os.MkdirAll(root+oldRoot, 0o700) },
		func() error { return unix.PivotRoot(root, root+oldRoot) },
		func() error { return os.Chdir("/") },
		func() error {
			return unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
		},
		func() error { return unix.Mount(oldRoot+"/sys", "/sys", "", unix.MS_BIND|unix.MS_REC, "") },
		// The terminals that the agent opens are the workspace's.
		func() error { return unix.Mount(oldRoot+"/dev", "/dev", "", unix.MS_BIND|unix.MS_REC, "") },
		func() error { return unix.Mount("shm", "/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777") },
		furnish,
	} {
		if err := step(); err != nil {
			return fmt.Errorf("enter %s: %w", root, err)
		}
	}
	if err := Mount(mounts); err != nil {
		return err
	}
	if err := unix.Unmount(oldRoot, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("leave the workspace's root: %w", err)
	}
	_ = os.Remove(oldRoot) // it is only clutter
	return nil
}
