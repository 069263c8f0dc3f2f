package sshtunnel

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
)

// ErrNoDaemon means that the server has no daemon, and was not to start one.
var ErrNoDaemon = errors.New("no daemon runs there")

// A Client runs ssh when it is first needed, and again if that has ended.
type Client struct {
	host string
	args []string

	mu   sync.Mutex
	conn ssh.Conn
	env  []string
	lost chan struct{}
}

// NewClient takes ssh://[USER@]HOST[:PORT][/PATH/TO/sbx].
func NewClient(u *url.URL) (*Client, error) {
	if _, password := u.User.Password(); password {
		return nil, problem.New(problem.Invalid, "an ssh:// host takes no password").Next("use a key, or let ssh ask")
	}
	c := &Client{host: u.Hostname()}
	// A forward of the user's would fail at the second run, and a terminal or a command of theirs would garble this one.
	c.args = []string{"-T", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none", "-o", "ServerAliveInterval=30"}
	if user := u.User.Username(); user != "" {
		c.args = append(c.args, "-l", user)
	}
	if u.Port() != "" {
		c.args = append(c.args, "-p", u.Port())
	}
	program := "sbx"
	if strings.Trim(u.Path, "/") != "" {
		program = u.Path
	}
	if strings.ContainsAny(program, `'\!`) || strings.ContainsFunc(program, unicode.IsControl) {
		return nil, problem.New(problem.Invalid, "not every shell can be given the path %q", program).Next("put sbx on the server's PATH")
	}
	// A command's shell does not read the files that put these on the PATH.
	c.args = append(c.args, "--", c.host, `exec sh -c 'PATH="$PATH:$HOME/.local/bin:$HOME/go/bin" exec "$0" daemon relay' '`+program+`'`)
	return c, nil
}

// Dial gives a connection to the daemon, and the environment that commands have on the server.
func (c *Client) Dial(ctx context.Context, start bool) (*net.UnixConn, []string, error) {
	conn, env, err := c.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	channel, requests, err := conn.OpenChannel(map[bool]string{true: starting, false: passive}[start], nil)
	refusal := new(api.Error)
	if refused, ok := errors.AsType[*ssh.OpenChannelError](err); ok && !start {
		return nil, nil, ErrNoDaemon
	} else if ok && json.Unmarshal([]byte(refused.Message), refusal) == nil {
		return nil, nil, refusal
	} else if err != nil {
		return nil, nil, problem.New(problem.Unavailable, "the connection to %s was lost: %w", c.host, err).Next("try again")
	}
	// A socket gives the deadlines that a channel lacks.
	ours, file, err := unixsock.Pair()
	if err != nil {
		return nil, nil, errors.Join(err, channel.Close())
	}
	theirs, err := unixsock.Adopt(file)
	if err != nil {
		return nil, nil, errors.Join(err, channel.Close(), ours.Close())
	}
	go join(theirs, channel, requests)
	return ours, env, nil
}

func (c *Client) connect(ctx context.Context) (ssh.Conn, []string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		select {
		case <-c.lost:
		default:
			return c.conn, c.env, nil
		}
	}
	err := c.start(ctx)
	return c.conn, c.env, err
}

func (c *Client) start(ctx context.Context) error {
	// Ctrl-C is for the command in the workspace. ssh goes on ignoring a signal that it finds ignored,
	// and unlike in a process group of its own it can still ask for a password.
	cmd := exec.Command("/bin/sh", append([]string{"-c", `trap '' INT QUIT; exec ssh "$@"`, "ssh"}, c.args...)...)
	said := &termtext.Clip{Tail: 1 << 10}
	cmd.Stderr, cmd.WaitDelay = said, time.Second
	out, outErr := cmd.StdinPipe()
	in, inErr := cmd.StdoutPipe()
	if err := cmp.Or(outErr, inErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })
	conn, channels, requests, err := ssh.NewClientConn(pipes{in: in, out: out}, "", &ssh.ClientConfig{HostKeyCallback: ssh.InsecureIgnoreHostKey()})
	var env []byte
	if err == nil {
		conn = ssh.NewClient(conn, channels, requests)
		_, env, err = conn.SendRequest(askEnvironment, true, nil)
	}
	if !stop() || err != nil {
		defer time.AfterFunc(2*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait() // its words say more
		return cmp.Or(context.Cause(ctx), c.explain(strings.TrimSpace(string(said.End())), err))
	}
	lost := make(chan struct{})
	c.conn, c.env, c.lost = conn, strings.Split(string(env), "\x00"), lost
	go func() {
		_ = conn.Wait()
		close(lost)
		_ = cmd.Wait()
	}()
	return nil
}

func (c *Client) explain(said string, err error) error {
	return problem.New(problem.Unavailable, "cannot reach sbx on %s: %s", c.host, cmp.Or(said, fmt.Sprint(err))).
		Next("check that `ssh %s sbx version` works and prints nothing else; ssh://HOST/PATH/TO/sbx names the program", c.host)
}

// Close ends ssh.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		c.conn.Close()
	}
}
