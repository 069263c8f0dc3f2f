package supervisor

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/unixsock"
)

func (s *supervisor) listen() error {
	l, err := unixsock.Listen(s.Dir.Socket())
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := l.AcceptUnix()
			if err != nil {
				// Out of descriptors, most likely. Sessions that end will free some.
				time.Sleep(100 * time.Millisecond)
				continue
			}
			go s.serve(newChannel(conn))
		}
	}()
	return nil
}

func (s *supervisor) serve(c *channel) {
	defer c.Close()
	var req request
	if c.decoder.Decode(&req) != nil || c.send(reply{}) != nil {
		return
	}
	ctx := s.reporting(context.Background(), c)
	defer s.noteCaller(req)()
	switch req.Op {
	case opGit:
		c.finish(s.serveGit(c.whileOpen(ctx), req.Git))
	case opTimers, opWatch:
		s.usage.nudged(req.Op)
		c.finish(nil)
	case opReady:
		s.usage.touch()
		s.admit()
		c.finish(nil)
	case opContain:
		s.operate(c.whileOpen(ctx), func(ctx context.Context) error { return s.contain(ctx, *req.Contain) }, c.finish)
	case opSnapshot:
		s.operate(c.whileOpen(ctx), func(ctx context.Context) error { return s.snapshot(ctx, layout.Machine(req.Dir)) }, c.finish)
	case opPause:
		s.operate(c.whileOpen(ctx), s.pause, c.finish)
	case opHooks:
		c.finish(s.serveHooks(c, req.Hooks))
	case opStop:
		s.operate(c.whileOpen(ctx), s.stop, c.finish)
	case opUnpack:
		defer s.usage.enter()()
		s.admit()
		c.finish(nil)
		c.finish(s.unpack(req.Dir, c))
	case opExec:
		s.session(c, func(client *net.UnixConn) { s.exec(client, *req.Exec) })
	case opSSH, opDial, opPorts:
		s.serveAccess(c, req)
	default:
		c.finish(problem.New(problem.Conflict, "%s was started by an older sbx, which cannot do this", s.Name).
			Next("run `sbx pause %[1]s`, then `sbx resume %[1]s`", s.Name))
	}
}

// admit waits for any operation to finish. If that ends the machine it never
// returns, and the daemon sees the supervisor go.
func (s *supervisor) admit() {
	s.turn <- struct{}{}
	<-s.turn
}

// whileOpen gives a context that ends when the daemon closes its half.
func (c *channel) whileOpen(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, c.UnixConn)
	}()
	return ctx
}

func (s *supervisor) unpack(dir string, archive io.Reader) error {
	client, err := s.agent.connect(s.ending, answerLimit)
	if err != nil {
		return err
	}
	if err := s.extract(client, dir, archive); err != nil {
		return err
	}
	// The daemon may still be sending the archive's padding.
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return err
	}
	return client.Sync(s.ending)
}

// session takes a client's socket from the daemon and serves it.
func (s *supervisor) session(c *channel, serve func(client *net.UnixConn)) {
	s.turn <- struct{}{}
	s.sessions.Add(1)
	defer s.usage.enter()()
	<-s.turn
	defer s.sessions.Done()
	c.finish(nil)
	client, err := c.receiveSocket()
	c.Close()
	if err != nil {
		return
	}
	defer client.Close()
	serve(client)
}

func (c *channel) receiveSocket() (*net.UnixConn, error) {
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
	return unixsock.Adopt(os.NewFile(uintptr(fds[0]), "client"))
}
