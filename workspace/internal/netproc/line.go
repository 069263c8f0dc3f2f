package netproc

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
)

// Either process makes a call by sending the other one end of a new pair of sockets.
// On that it writes a request and reads a reply. For a connection, the bytes then follow.

// What the supervisor asks.
const (
	opStart   = "start" // comes with the link
	opPolicy  = "policy"
	opTraffic = "traffic"
	opDial    = "dial"
	opListen  = "listen"
)

// What the network asks.
const (
	opAudit  = "audit"
	opSecret = "secret"
	opAccept = "accept"
	opSent   = "sent"
)

// The longest messages from the supervisor, and from the network, which is not trusted.
const (
	maxOrder  = 64 << 20
	maxReport = 64 << 10
)

type request struct {
	Op     string          `json:"op"`
	Port   uint16          `json:"port,omitempty"`
	Policy *policy         `json:"policy,omitempty"`
	Stream bool            `json:"stream,omitempty"`
	Event  *api.AuditEvent `json:"event,omitempty"`
	Secret string          `json:"secret,omitempty"`
	Sent   int64           `json:"sent,omitempty"`
}

type reply struct {
	Error   string `json:"error,omitempty"`
	Traffic uint64 `json:"traffic,omitempty"`
	Value   []byte `json:"value,omitempty"`
}

func failure(err error) reply {
	if err == nil {
		return reply{}
	}
	return reply{Error: err.Error()}
}

// A line joins the two processes.
type line struct {
	*net.UnixConn
	// limit is the longest message that this side reads.
	limit uint32
}

func sendFile(conn *net.UnixConn, f syscall.Conn) (err error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	// Unlike Fd, Control leaves the file non-blocking.
	closed := raw.Control(func(fd uintptr) { _, _, err = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil) })
	return errors.Join(closed, err)
}

func receiveFile(conn *net.UnixConn) (*os.File, error) {
	rights := make([]byte, unix.CmsgLen(4))
	n, length, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil || n == 0 {
		return nil, errors.Join(io.EOF, err)
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "socket"), nil
		}
	}
	return nil, errors.New("a descriptor did not arrive; too many files may be open")
}

// open begins a call.
func (l line) open(r request) (*net.UnixConn, error) {
	conn, theirs, err := unixsock.Pair()
	if err != nil {
		return nil, err
	}
	err = sendFile(l.UnixConn, theirs)
	if theirs.Close(); err == nil {
		err = write(conn, r)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// await reads the reply to a call.
func (l line) await(conn net.Conn) (r reply, err error) {
	if err = l.read(conn, &r); err == nil && r.Error != "" {
		err = errors.New(r.Error)
	}
	return r, err
}

// accept waits for the other side's next call. It gives [io.EOF] once that is gone.
func (l line) accept() (*net.UnixConn, error) {
	for {
		f, err := receiveFile(l.UnixConn)
		if errors.Is(err, io.EOF) {
			return nil, err
		} else if err != nil {
			continue // The caller sees its socket closed.
		}
		if conn, err := unixsock.Adopt(f); err == nil {
			return conn, nil
		}
	}
}

// write puts the length first, so that read takes nothing of what follows.
func write(conn net.Conn, message any) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = conn.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}

func (l line) read(conn net.Conn, message any) error {
	var length uint32
	if err := binary.Read(conn, binary.LittleEndian, &length); err != nil {
		return err
	}
	if length > l.limit {
		return fmt.Errorf("a message has %d bytes, and the limit is %d", length, l.limit)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(conn, text); err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}
