package dns

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"
)

// streamIdle is how long a TCP client may be silent, or not read.
const streamIdle = 30 * time.Second

// ServePackets answers queries over UDP until conn is closed.
func (s *Server) ServePackets(ctx context.Context, conn net.PacketConn) {
	var pending sync.WaitGroup
	defer pending.Wait()
	buf := make([]byte, extendedSize)
	for {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		s.answer(ctx, buf[:n], false, pending.Go, func(reply []byte) {
			_, _ = conn.WriteTo(reply, from) // the guest will ask again
		})
	}
}

// ServeStream answers the queries on one TCP connection. The caller closes it.
func (s *Server) ServeStream(ctx context.Context, conn net.Conn) {
	var pending sync.WaitGroup
	defer pending.Wait()
	var writing sync.Mutex
	for conn.SetDeadline(time.Now().Add(streamIdle)) == nil {
		message, err := readFramed(conn)
		if err != nil {
			return
		}
		s.answer(ctx, message, true, pending.Go, func(reply []byte) {
			writing.Lock()
			defer writing.Unlock()
			if _, err := conn.Write(framed(reply)); err != nil {
				conn.Close()
			}
		})
	}
}

func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(message))), message...)
}

func readFramed(r io.Reader) ([]byte, error) {
	var length [2]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	message := make([]byte, binary.BigEndian.Uint16(length[:]))
	_, err := io.ReadFull(r, message)
	return message, err
}
