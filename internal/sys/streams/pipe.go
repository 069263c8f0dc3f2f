package streams

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// setPipeSize is Linux's F_SETPIPE_SZ.
const setPipeSize = 1031

// A Pipe is enlarged once it has shown that it carries a lot. A user's pipes together have a limit, which idle sessions must not use up.
type Pipe struct {
	file  *os.File
	total int
}

// NewPipe takes any file. What is not a pipe works as before.
func NewPipe(f *os.File) *Pipe { return &Pipe{file: f} }

// Busy reports whether it has carried a lot.
func (p *Pipe) Busy() bool { return p.total >= Size }

func (p *Pipe) Read(b []byte) (int, error) {
	n, err := p.file.Read(b)
	p.moved(n)
	return n, err
}

func (p *Pipe) Write(b []byte) (int, error) {
	p.moved(len(b))
	return p.file.Write(b)
}

func (p *Pipe) moved(n int) {
	if p.Busy() {
		return
	}
	if p.total += n; !p.Busy() || runtime.GOOS != "linux" {
		return
	}
	if raw, err := p.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, setPipeSize, 2*Size) }) // A small pipe is only slower.
	}
}
