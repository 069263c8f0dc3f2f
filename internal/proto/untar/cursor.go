package untar

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// A cursor holds open the directories down to the last one entered, which the
// next entry of an archive mostly shares.
//
// An os.Root would walk the whole path for each call, and cannot work inside gVisor's kernel.
type cursor struct {
	sys   System
	root  int
	names []string
	fds   []int
}

// enter gives a descriptor for a clean, local path, good until the next call.
// A step that is a symbolic link gives ENOTDIR.
// Missing directories are made with mkdir, unless that is nil.
func (c *cursor) enter(dir string, mkdir func(parent int, name string) error) (int, error) {
	fd := c.root
	var steps []string
	if dir != "." {
		steps = strings.Split(dir, "/")
	}
	for depth, name := range steps {
		if depth < len(c.names) && c.names[depth] == name {
			fd = c.fds[depth]
			continue
		}
		c.leave(depth)
		next, err := c.sys.OpenDirectory(fd, name)
		if errors.Is(err, unix.ENOENT) && mkdir != nil {
			if err = mkdir(fd, name); err == nil {
				next, err = c.sys.OpenDirectory(fd, name)
			}
		}
		if err != nil {
			return -1, err
		}
		fd = next
		c.names, c.fds = append(c.names, name), append(c.fds, fd)
	}
	// What lies deeper may be about to be replaced.
	c.leave(len(steps))
	return fd, nil
}

// leave closes the directories from depth down.
func (c *cursor) leave(depth int) {
	for _, fd := range c.fds[depth:] {
		c.sys.Close(fd)
	}
	c.names, c.fds = c.names[:depth], c.fds[:depth]
}
