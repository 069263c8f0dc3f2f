package guest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
)

// A terminal is what a client asked its pty to be.
type terminal struct {
	name  string // for TERM
	size  agentproto.WindowChange
	modes []byte // as in RFC 4254, section 8
}

// openTerminal returns the child's end, three times.
func (p *process) openTerminal(c *command) (stdio [3]int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return stdio, fmt.Errorf("open a terminal: %w", err)
	}
	p.stdin = os.NewFile(uintptr(master), "terminal")
	p.stdout = p.stdin
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		return stdio, fmt.Errorf("unlock a terminal: %w", err)
	}
	path := fmt.Sprint("/dev/pts/", number)
	slave, err := unix.Open(path, flags, 0)
	if err != nil {
		return stdio, fmt.Errorf("open %s: %w", path, err)
	}
	_ = unix.Fchown(slave, int(c.user.uid), -1)
	if settings, err := unix.IoctlGetTermios(slave, unix.TCGETS); err == nil {
		settings.Iflag |= unix.IUTF8
		applyModes(settings, c.terminal.modes)
		_ = unix.IoctlSetTermios(slave, unix.TCSETS, settings)
	}
	size := c.terminal.size
	size.Cols, size.Rows = cmp.Or(size.Cols, 80), cmp.Or(size.Rows, 24)
	p.resize(size)
	c.env.set("TERM=" + knownTerm(cmp.Or(c.terminal.name, c.env.get("TERM"), "xterm"), c.env))
	if c.env.get("SSH_CONNECTION") != "" {
		c.env.set("SSH_TTY=" + path)
	}
	return [3]int{slave, slave, slave}, nil
}

func (p *process) resize(size agentproto.WindowChange) {
	_ = control(p.stdout, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{
			Col: uint16(size.Cols), Row: uint16(size.Rows), Xpixel: uint16(size.Width), Ypixel: uint16(size.Height),
		})
	})
}

// applyModes leaves out speeds and parity, which mean nothing to a pty.
func applyModes(t *unix.Termios, modes []byte) {
	if len(modes) == 0 {
		return
	}
	characters := map[byte]int{
		ssh.VINTR: unix.VINTR, ssh.VQUIT: unix.VQUIT, ssh.VERASE: unix.VERASE, ssh.VKILL: unix.VKILL,
		ssh.VEOF: unix.VEOF, ssh.VEOL: unix.VEOL, ssh.VEOL2: unix.VEOL2, ssh.VSTART: unix.VSTART,
		ssh.VSTOP: unix.VSTOP, ssh.VSUSP: unix.VSUSP, ssh.VREPRINT: unix.VREPRINT, ssh.VWERASE: unix.VWERASE,
		ssh.VLNEXT: unix.VLNEXT, ssh.VDISCARD: unix.VDISCARD,
	}
	in, local, out := &t.Iflag, &t.Lflag, &t.Oflag
	flags := map[byte]struct {
		word *uint32
		bit  uint32
	}{
		ssh.IGNPAR: {in, unix.IGNPAR}, ssh.PARMRK: {in, unix.PARMRK}, ssh.INPCK: {in, unix.INPCK},
		ssh.ISTRIP: {in, unix.ISTRIP}, ssh.INLCR: {in, unix.INLCR}, ssh.IGNCR: {in, unix.IGNCR},
		ssh.ICRNL: {in, unix.ICRNL}, ssh.IUCLC: {in, unix.IUCLC}, ssh.IXON: {in, unix.IXON},
		ssh.IXANY: {in, unix.IXANY}, ssh.IXOFF: {in, unix.IXOFF}, ssh.IMAXBEL: {in, unix.IMAXBEL},
		ssh.IUTF8: {in, unix.IUTF8},

		ssh.ISIG: {local, unix.ISIG}, ssh.ICANON: {local, unix.ICANON}, ssh.XCASE: {local, unix.XCASE},
		ssh.ECHO: {local, unix.ECHO}, ssh.ECHOE: {local, unix.ECHOE}, ssh.ECHOK: {local, unix.ECHOK},
		ssh.ECHONL: {local, unix.ECHONL}, ssh.NOFLSH: {local, unix.NOFLSH}, ssh.TOSTOP: {local, unix.TOSTOP},
		ssh.IEXTEN: {local, unix.IEXTEN}, ssh.ECHOCTL: {local, unix.ECHOCTL}, ssh.ECHOKE: {local, unix.ECHOKE},
		ssh.PENDIN: {local, unix.PENDIN},

		ssh.OPOST: {out, unix.OPOST}, ssh.OLCUC: {out, unix.OLCUC}, ssh.ONLCR: {out, unix.ONLCR},
		ssh.OCRNL: {out, unix.OCRNL}, ssh.ONOCR: {out, unix.ONOCR}, ssh.ONLRET: {out, unix.ONLRET},
	}
	// Opcode 0 ends the list, and those from 160 have no known length.
	for ; len(modes) >= 5 && modes[0] != 0 && modes[0] < 160; modes = modes[5:] {
		value := binary.BigEndian.Uint32(modes[1:])
		if index, ok := characters[modes[0]]; ok {
			if value == 255 { // SSH's "none" is Linux's 0
				value = 0
			}
			t.Cc[index] = byte(value)
		} else if flag, ok := flags[modes[0]]; ok {
			*flag.word &^= flag.bit
			if value != 0 {
				*flag.word |= flag.bit
			}
		}
	}
}
