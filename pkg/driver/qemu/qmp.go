package qemu

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

// object is a JSON object for QEMU.
type object = map[string]any

// A refusal is QEMU's answer that a command failed. After any other error it
// is not known whether the command took effect.
type refusal struct{ Desc string }

func (r *refusal) Error() string { return r.Desc }

var errGone = errors.New("QEMU has exited")

type message struct {
	ID     int             `json:"id"`
	Return json.RawMessage `json:"return"`
	Error  *refusal        `json:"error"`
	Event  string          `json:"event"`
}

// A monitor speaks QMP. Its calls take no context: abandoning a command
// halfway would leave the machine in an unknown state. Nor have they a time
// limit, since "stop" flushes any amount of data. A kill of QEMU ends them.
type monitor struct {
	conn    *net.UnixConn
	replies chan message
	// ioErrors gets a value when QEMU has held the guest on a failed write.
	ioErrors chan struct{}

	mu     sync.Mutex
	lastID int
}

func newMonitor(conn *net.UnixConn) *monitor {
	m := &monitor{conn: conn, replies: make(chan message, 16), ioErrors: make(chan struct{}, 1)}
	go m.read()
	return m
}

func (m *monitor) read() {
	defer close(m.replies)
	for decoder := json.NewDecoder(m.conn); ; {
		var msg message
		if decoder.Decode(&msg) != nil {
			return
		}
		switch {
		case msg.ID != 0:
			select {
			case m.replies <- msg:
			default: // only answers that nobody asked for can pile up
			}
		case msg.Event == "BLOCK_IO_ERROR":
			select {
			case m.ioErrors <- struct{}{}:
			default:
			}
		}
	}
}

// do runs a command that has no result.
func (m *monitor) do(command string, arguments object) error {
	return m.call(command, arguments, new(json.RawMessage))
}

func (m *monitor) call(command string, arguments object, result any) error {
	return m.send(command, arguments, nil, result)
}

// send passes a file along with the command, unless that is nil.
func (m *monitor) send(command string, arguments object, f *os.File, result any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastID++
	request := object{"execute": command, "id": m.lastID}
	if arguments != nil {
		request["arguments"] = arguments
	}
	text, err := json.Marshal(request)
	if err != nil {
		return err
	}
	var rights []byte
	if f != nil {
		rights = unix.UnixRights(int(f.Fd()))
	}
	if _, _, err := m.conn.WriteMsgUnix(text, rights, nil); err != nil {
		return fmt.Errorf("%s: %w", command, errGone)
	}
	for reply := range m.replies {
		switch {
		case reply.ID != m.lastID:
			continue
		case reply.Error != nil && strings.Contains(reply.Error.Desc, "No space left on device"):
			return problem.New(problem.NoRoom, "QEMU %s: %w", command, reply.Error).Next("free some disk space on the host")
		case reply.Error != nil:
			return fmt.Errorf("QEMU %s: %w", command, reply.Error)
		}
		return json.Unmarshal(reply.Return, result)
	}
	return fmt.Errorf("%s: %w", command, errGone)
}

// status gives QEMU's run state, such as "running", "paused" or "inmigrate".
func (m *monitor) status() (string, error) {
	var reply struct{ Status string }
	err := m.call("query-status", nil, &reply)
	return reply.Status, err
}
