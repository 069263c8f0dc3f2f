package link

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"syscall"
)

// A Stream is a [Link] that carries frames as QEMU's socket backend does: each behind its
// length in four big-endian bytes.
type Stream struct {
	conn *net.UnixConn
	in   *bufio.Reader
}

func NewStream(conn *net.UnixConn) *Stream {
	return &Stream{conn, bufio.NewReader(conn)}
}

func (l *Stream) Read(frame []byte) (int, error) {
	for {
		var header [4]byte
		if _, err := io.ReadFull(l.in, header[:]); err != nil {
			return 0, err
		}
		n := int(binary.BigEndian.Uint32(header[:]))
		if n <= len(frame) {
			return io.ReadFull(l.in, frame[:n])
		}
		// A guest can raise its own MTU. Like a switch, drop what does not fit.
		if _, err := l.in.Discard(n); err != nil {
			return 0, fmt.Errorf("skip a frame of %d bytes: %w", n, err)
		}
	}
}

func (l *Stream) Write(frame []byte) (int, error) {
	parts := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame}
	if _, err := parts.WriteTo(l.conn); err != nil {
		return 0, err
	}
	return len(frame), nil
}

func (l *Stream) Close() error { return l.conn.Close() }

// SyscallConn lets the socket be passed to another process, before any frame is read.
func (l *Stream) SyscallConn() (syscall.RawConn, error) { return l.conn.SyscallConn() }
