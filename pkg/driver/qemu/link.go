package qemu

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"sbx/internal/base/link"
)

// streamLink carries frames as QEMU's socket backend does: each behind its
// length in four big-endian bytes.
type streamLink struct {
	conn *net.UnixConn
	in   *bufio.Reader
}

func newStreamLink(conn *net.UnixConn) link.Link {
	return &streamLink{conn, bufio.NewReader(conn)}
}

func (l *streamLink) Read(frame []byte) (int, error) {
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

func (l *streamLink) Write(frame []byte) (int, error) {
	parts := net.Buffers{binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame}
	if _, err := parts.WriteTo(l.conn); err != nil {
		return 0, err
	}
	return len(frame), nil
}

func (l *streamLink) Close() error { return l.conn.Close() }
