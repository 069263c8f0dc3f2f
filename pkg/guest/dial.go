package guest

import (
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"sbx/internal/sys/streams"
)

const (
	dialTimeout = 30 * time.Second
	// lingerTimeout is how long a socket may take to accept the rest of the
	// data of a channel that has closed.
	lingerTimeout = time.Minute
)

// serveDirect connects a channel to a socket in the guest.
func (c *connection) serveDirect(request ssh.NewChannel, dial func(context.Context, []byte) (net.Conn, error)) {
	ctx, cancel := context.WithTimeout(c.ended, dialTimeout)
	conn, err := dial(ctx, request.ExtraData())
	cancel()
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		conn.Close()
		return
	}
	relay(channel, requests, conn)
}

func loopbacks() []string { return []string{"127.0.0.1", "::1"} }

// dialTCP takes any name of the loopback for both its addresses, as servers
// differ in which one "localhost" made them bind.
func dialTCP(ctx context.Context, extra []byte) (net.Conn, error) {
	var target struct {
		Host   string
		Port   uint32
		Origin []byte `ssh:"rest"`
	}
	if err := ssh.Unmarshal(extra, &target); err != nil {
		return nil, err
	}
	hosts := []string{target.Host}
	switch target.Host {
	case "localhost", "127.0.0.1", "0.0.0.0", "":
		hosts = loopbacks()
	case "::1", "::":
		hosts = loopbacks()
		slices.Reverse(hosts)
	}
	dialer := net.Dialer{KeepAlive: -1, Resolver: goResolver()}
	var first error
	for _, host := range hosts {
		conn, err := dialer.DialContext(ctx, "tcp", joinHostPort(host, target.Port))
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// goResolver keeps the C library from loading the image's plug-ins into PID 1.
func goResolver() *net.Resolver { return &net.Resolver{PreferGo: true} }

func joinHostPort(host string, port uint32) string {
	return net.JoinHostPort(host, strconv.FormatUint(uint64(port), 10))
}

func (c *connection) dialUnix(ctx context.Context, extra []byte) (conn net.Conn, err error) {
	var target struct {
		Path     string
		Reserved []byte `ssh:"rest"`
	}
	if err := ssh.Unmarshal(extra, &target); err != nil {
		return nil, err
	}
	user, err := c.account()
	if err != nil {
		return nil, err
	}
	err = user.do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", user.socketPath(target.Path))
		return err
	})
	return conn, err
}

func (u *account) socketPath(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(u.home, name)
}

// relay copies both ways, passing on half-closes, and then closes both.
func relay(channel ssh.Channel, requests <-chan *ssh.Request, conn net.Conn) {
	defer channel.Close()
	defer conn.Close()
	spawn(func() {
		ssh.DiscardRequests(requests)
		// The channel is closed, but may still hold data for the socket.
		_ = conn.SetReadDeadline(time.Now())
		_ = conn.SetWriteDeadline(time.Now().Add(lingerTimeout))
	})
	sent := make(chan struct{})
	spawn(func() {
		defer close(sent)
		_ = streams.Copy(conn, channel)
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
	})
	if err := streams.Copy(channel, conn); errors.Is(err, syscall.ECONNRESET) {
		return
	}
	_ = channel.CloseWrite()
	<-sent
}
