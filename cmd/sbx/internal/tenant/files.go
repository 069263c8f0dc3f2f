package tenant

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sbx/internal/state/layout"
)

// WriteFile publishes a file in a tenant's state directory, and makes the directories above it.
func (s *Store) WriteFile(name, relative string, data []byte) (err error) {
	var r record
	if name != "" {
		if r, err = s.read(name); err != nil {
			return err
		}
	}
	return r.write(s.Home(name), relative, data)
}

// RemoveFile deletes such a file. A missing one is no error.
func (s *Store) RemoveFile(name, relative string) error {
	if _, err := s.read(name); err != nil && name != "" {
		return err
	}
	root, err := os.OpenRoot(string(s.Home(name)))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.Remove(relative); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncIn(root, filepath.Dir(relative))
}

// handQuota gives the tenant's daemon and supervisors their copy of the quota.
func handQuota(dir layout.Tenant, r record) error {
	data, err := os.ReadFile(dir.Master().Quota())
	if err != nil {
		return err
	}
	return r.write(dir.Home(), filepath.Base(dir.Home().Quota()), data)
}

// write goes through an [os.Root], because the writer may be root and the directory is the tenant's to fill with links.
func (r record) write(home layout.Home, relative string, data []byte) error {
	root, err := os.OpenRoot(string(home))
	if err != nil {
		return err
	}
	defer root.Close()
	dir := filepath.Dir(relative)
	if err := r.makeDirs(root, dir); err != nil {
		return err
	}
	next := filepath.Join(dir, "."+filepath.Base(relative)+"."+rand.Text())
	f, err := root.OpenFile(next, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer root.Remove(next) //nolint:errcheck // it has been renamed, unless something failed
	if _, err = f.Write(data); err == nil && r.UID != 0 {
		err = f.Chown(r.UID, r.UID)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := root.Rename(next, relative); err != nil {
		return err
	}
	return syncIn(root, dir)
}

func (r record) makeDirs(root *os.Root, dir string) error {
	path := ""
	for part := range strings.SplitSeq(dir, "/") {
		path = filepath.Join(path, part)
		err := root.Mkdir(path, 0o700)
		if errors.Is(err, fs.ErrExist) {
			continue
		}
		if err == nil && r.UID != 0 {
			err = root.Lchown(path, r.UID, r.UID)
		}
		if err := errors.Join(err, syncIn(root, filepath.Dir(path))); err != nil {
			return err
		}
	}
	return nil
}

func syncIn(root *os.Root, dir string) error {
	f, err := root.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// give hands the tenant something in a directory that only the operator can write to.
func (r record) give(path string) error {
	if r.UID == 0 {
		return nil
	}
	return os.Lchown(path, r.UID, r.UID)
}
