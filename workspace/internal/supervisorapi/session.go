package supervisorapi

import (
	"context"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// A Session is a supervisor's promise to serve a client's connection.
type Session struct{ c *Channel }

// Exec gets a session that will run a command.
func Exec(ctx context.Context, dir layout.Workspace, command api.ExecRequest) (*Session, error) {
	return openSession(ctx, dir, Request{Op: OpExec, Exec: &command})
}

// SSH gets a session that speaks SSH to the holder of the owner's key. With a
// remote, that is the daemon on the remote's behalf.
func SSH(ctx context.Context, dir layout.Workspace, remote sshgw.Remote) (*Session, error) {
	return openSession(ctx, dir, Request{Op: OpSSH, Access: Access{Remote: remote}})
}

// Dial gets a session that is joined to a port on the guest's loopback. See [sessionproto.Dialed].
func Dial(ctx context.Context, dir layout.Workspace, port uint16) (*Session, error) {
	return openSession(ctx, dir, Request{Op: OpDial, Access: Access{Port: port}})
}

// Forward gets a session that joins a TCP connection to a port on the guest's loopback, or else resets it.
func Forward(ctx context.Context, dir layout.Workspace, port uint16) (*Session, error) {
	return openSession(ctx, dir, Request{Op: OpForward, Access: Access{Port: port}})
}

// Hand passes the client's socket to the supervisor, so that the session does
// not depend on this process.
func (s *Session) Hand(client syscall.Conn) error {
	raw, err := client.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) {
		_, _, sendErr = s.c.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil)
	})
	return errors.Join(err, sendErr)
}

// Close gives the session up, unless it has been handed a client.
func (s *Session) Close() error { return s.c.Close() }

// Ports lists the guest's listening TCP sockets. It is not a session, so it does not count as use.
func Ports(ctx context.Context, dir layout.Workspace) (ports []agentproto.Port, err error) {
	c, err := call(ctx, dir, Request{Op: OpPorts})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	err = c.receiveResult(&ports)
	return ports, err
}

func openSession(ctx context.Context, dir layout.Workspace, req Request) (*Session, error) {
	c, err := call(ctx, dir, req)
	if err != nil {
		return nil, err
	}
	return &Session{c}, nil
}
