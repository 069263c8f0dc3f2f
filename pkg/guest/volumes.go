package guest

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
	"sbx/pkg/guest/internal/container"
)

// mountVolumes puts each volume at its path, once in a boot. The caller holds helloMu.
func (a *agent) mountVolumes(mounts []agentproto.Mount, user string) (err error) {
	for i, m := range mounts {
		if a.mounted[i] != "" {
			continue
		}
		if failure := a.mountVolume(i, m, user); failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot mount the volume at %s, so files written there go to the workspace's own disk: %w", m.Path, failure))
		} else {
			a.mounted[i] = m.Path
		}
	}
	return err
}

func (a *agent) mountVolume(index int, m agentproto.Mount, user string) error {
	owner, err := lookupAccount(user)
	if err != nil {
		owner = &account{}
	}
	staged := payload.VolumeDir(index)
	if a.machine != nil {
		if err := a.machine.MountVolume(index, staged); err != nil {
			return err
		}
	}
	// A new volume is the user's. mke2fs leaves a directory that databases take for somebody's data.
	_ = unix.Rmdir(path.Join(staged, "lost+found"))
	if container.IsEmpty(staged) {
		_ = os.Chown(staged, int(owner.uid), int(owner.gid)) // root can use it all the same
	}
	if err := makeOwnedDirs(m.Path, owner); err != nil {
		return err
	}
	if err := unix.Mount(path.Join(staged, m.Subdir), m.Path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if unix.Unmount(staged, unix.MNT_DETACH) == nil {
		_ = unix.Rmdir(staged) // it is only clutter
	}
	return nil
}

// makeOwnedDirs gives the user the directories that it makes, one of which may be about to become the checkout.
func makeOwnedDirs(dir string, owner *account) error {
	if dir == "/" || dir == "." || isDirectory(dir) {
		return nil
	}
	if err := makeOwnedDirs(path.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(dir, int(owner.uid), int(owner.gid))
}
