package supervisorapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/sys/unixsock"
)

// A Channel is one connection. Its peers take turns, so the decoder never
// reads ahead into the raw bytes that follow some requests.
type Channel struct {
	*net.UnixConn
	decoder *json.Decoder
}

// NewChannel takes over conn.
func NewChannel(conn *net.UnixConn) *Channel {
	return &Channel{conn, json.NewDecoder(io.LimitReader(conn, 16<<20))}
}

// Send writes one value.
func (c *Channel) Send(v any) error {
	// With no line end after it, all of a value is consumed when it is decoded.
	data, err := json.Marshal(v)
	if err == nil {
		_, err = c.Write(data)
	}
	return err
}

// Receive reads the next value into v.
func (c *Channel) Receive(v any) error { return c.decoder.Decode(v) }

// Finish sends the last reply. A daemon that has gone does not need it.
func (c *Channel) Finish(err error) {
	last := Reply{Done: true}
	if err != nil {
		last.Error, last.Stuck = problem.From(err), errors.Is(err, ErrStuck)
	}
	_ = c.Send(last)
}

// WhileOpen gives a context that ends when the daemon closes its half.
func (c *Channel) WhileOpen(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, c.UnixConn)
	}()
	return ctx
}

// ReceiveSocket is the other end of [Session.Hand].
func (c *Channel) ReceiveSocket() (*net.UnixConn, error) {
	file, err := c.receiveFile()
	if err != nil {
		return nil, err
	}
	return unixsock.Adopt(file)
}

// ReceiveTCP is ReceiveSocket for [Forward].
func (c *Channel) ReceiveTCP() (*net.TCPConn, error) {
	file, err := c.receiveFile()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil, errors.Join(errors.New("no TCP socket was passed"), conn.Close())
	}
	return tcp, nil
}

func (c *Channel) receiveFile() (*os.File, error) {
	oob := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := c.ReadMsgUnix(make([]byte, 1), oob)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(oob[:n])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(err, errors.New("no socket was passed"))
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "client"), nil
}
