package container

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
)

// Mount makes the mounts in order. All but a tmpfs have a Source that exists.
func Mount(mounts []agentproto.ServiceMount) error {
	for _, m := range mounts {
		var err error
		switch m.Kind {
		case agentproto.MountTmpfs:
			if err = MakeMissing(m.Target, true); err == nil {
				err = unix.Mount("tmpfs", m.Target, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=%o", uint32(cmp.Or(m.Mode, 0o1777))))
			}
		case agentproto.MountSync:
			err = bindKeeping(m)
		default:
			err = bind(m.Source, m.Target, m.ReadOnly)
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	return nil
}

func bind(source, target string, readOnly bool) error {
	info, err := os.Stat(source)
	if err == nil {
		err = MakeMissing(target, info.IsDir())
	}
	if err == nil {
		// A volume of the workspace may be mounted within the source.
		err = unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
	}
	if err == nil && readOnly {
		err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	}
	return err
}

// MakeMissing makes a directory or an empty file, unless name exists. What it makes belongs to the owner
// of the directory above, so that a mount within a checkout leaves nothing there that only root can remove.
func MakeMissing(name string, isDir bool) error {
	if _, err := os.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeMissing(path.Dir(name), true); err != nil {
		return err
	}
	above, err := os.Stat(path.Dir(name))
	if err != nil {
		return err
	}
	if isDir {
		err = os.Mkdir(name, 0o755)
	} else {
		err = os.WriteFile(name, nil, 0o644)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) { // another service may have just made it
		return err
	}
	owner := above.Sys().(*syscall.Stat_t)
	return os.Chown(name, int(owner.Uid), int(owner.Gid))
}

// bindKeeping stands in for Compose's copying of changed files, which leaves what the build made in place.
func bindKeeping(m agentproto.ServiceMount) error {
	kept := built(m, ".")
	if len(kept) == 0 {
		return bind(m.Source, m.Target, false)
	}
	const covered = "/.sbx-covered"
	if err := bind(m.Target, covered, false); err != nil {
		return err
	}
	err := bind(m.Source, m.Target, false)
	for _, dir := range kept {
		err = cmp.Or(err, bind(path.Join(covered, dir), path.Join(m.Target, dir), false))
	}
	return errors.Join(err, unix.Unmount(covered, unix.MNT_DETACH), os.Remove(covered))
}

// built lists the image's directories and programs under dir that the source has nothing in, or that are to be
// kept anyway. Other files are left out, since each leaves an empty one in the checkout to be mounted on.
func built(m agentproto.ServiceMount, dir string) (kept []string) {
	entries, _ := os.ReadDir(path.Join(m.Target, dir)) // the image need not have it
	for _, e := range entries {
		name := path.Join(dir, e.Name())
		matches := func(pattern string) bool {
			whole, _ := path.Match(pattern, name)
			last, _ := path.Match(pattern, "**/"+e.Name())
			return whole || last
		}
		switch {
		case !e.IsDir():
			info, err := e.Info()
			if ours, missing := os.Lstat(path.Join(m.Source, name)); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 && (missing != nil || ours.Size() == 0) {
				kept = append(kept, name)
			}
		case slices.ContainsFunc(m.Keep, matches), IsEmpty(path.Join(m.Source, name)):
			kept = append(kept, name)
		default:
			kept = append(kept, built(m, name)...)
		}
	}
	return kept
}

// IsEmpty reports whether dir is missing or has no entries.
func IsEmpty(dir string) bool {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	_, err = f.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
