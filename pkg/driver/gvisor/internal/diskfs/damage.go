package diskfs

import (
	"errors"
	"path"
	"strconv"

	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/log"

	"sbx/pkg/driver/internal/store"
)

// guestError is the function of that name, but names a damaged file in the log, once.
func (i *inode) guestError(err error) error {
	if !errors.Is(err, store.ErrDamaged) {
		return guestError(err)
	}
	if !i.reported.Swap(true) {
		// The caller may hold locks that come after the one that guards names.
		go func() {
			i.fs.mu.Lock()
			name, ok := i.fs.root.pathTo(i)
			i.fs.mu.Unlock()
			if name = strconv.Quote(path.Join("/", name)); !ok {
				name = "a deleted file"
			}
			log.Warningf("cannot read %s (on %s): %v; `sbx doctor --state` names all that is damaged", name, i.fs.source, err)
		}()
	}
	return linuxerr.EIO
}

// pathTo gives a path to an inode among the names that have been looked up. It needs fs.mu.
func (d *dentry) pathTo(i *inode) (string, bool) {
	if d.inode == i {
		return "", true
	}
	for name, child := range d.children {
		if rest, ok := child.pathTo(i); ok {
			return path.Join(name, rest), true
		}
	}
	return "", false
}

// shortIfDamaged makes a short transfer of one that met damage part of the way, as Linux
// does. The next one fails. The kernel would do the same, but log a stack trace.
func shortIfDamaged(n int64, err error) (int64, error) {
	if n > 0 && linuxerr.Equals(linuxerr.EIO, err) {
		return n, nil
	}
	return n, err
}
