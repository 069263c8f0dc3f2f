package guest

import (
	"path/filepath"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// warn writes to every terminal as wall(1) does, so that it also reaches those
// of tmux and of editors. One that nobody reads does not hold it up.
func (c *connection) warn(request ssh.NewChannel) (terminals int, err error) {
	var line string
	if err := c.decode(request, &line); err != nil {
		return 0, err
	}
	paths, err := filepath.Glob("/dev/pts/[0-9]*")
	for _, path := range paths {
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if _, err := unix.Write(fd, []byte("\r\n\a"+line+"\r\n")); err == nil {
			terminals++
		}
		unix.Close(fd)
	}
	return terminals, err
}
