package supervisor

import (
	"context"
	"io"
	"net"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/meter"
	"sbx/internal/sys/unixsock"
	"sbx/workspace/internal/supervisorapi"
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
			go s.serve(supervisorapi.NewChannel(conn))
		}
	}()
	return nil
}

func (s *supervisor) serve(c *supervisorapi.Channel) {
	defer c.Close()
	var req supervisorapi.Request
	if c.Receive(&req) != nil || c.Send(supervisorapi.Reply{}) != nil {
		return
	}
	ctx := s.reporting(context.Background(), c)
	if req.Op == supervisorapi.OpStop {
		// A guest that can finish its writes should, even if someone had stopped it.
		s.health.process().Continue()
	}
	if needsGuest(req.Op) {
		// Refused now, nothing is left queued to happen when the runtime comes back.
		if err := s.checkHealth(); err != nil {
			c.Finish(err)
			return
		}
	}
	defer s.noteCaller(req)()
	switch req.Op {
	case supervisorapi.OpHealth:
		c.Finish(nil)
	case supervisorapi.OpWeigh:
		c.Finish(nil)
		_ = c.Send(s.weigh()) // fails only if the daemon has gone
	case supervisorapi.OpGit:
		if req.Git.FindWork {
			s.serveFindWork(c.WhileOpen(ctx), c)
			return
		}
		c.Finish(s.serveGit(c.WhileOpen(ctx), req.Git))
	case supervisorapi.OpTimers, supervisorapi.OpWatch:
		s.usage.nudged(req.Op)
		c.Finish(nil)
	case supervisorapi.OpCeiling:
		c.Finish(s.followCeiling())
	case supervisorapi.OpLabels:
		s.metered((*meter.Run).Look)
		c.Finish(nil)
	case supervisorapi.OpReady:
		s.usage.touch()
		s.admit()
		c.Finish(nil)
	case supervisorapi.OpContain:
		s.operate(c.WhileOpen(ctx), func(ctx context.Context) error { return s.contain(ctx, *req.Contain) }, c.Finish)
	case supervisorapi.OpSet:
		s.operate(c.WhileOpen(ctx), func(ctx context.Context) error { return s.set(ctx, *req.Set) }, c.Finish)
	case supervisorapi.OpSnapshot:
		s.operate(c.WhileOpen(ctx), func(ctx context.Context) error { return s.snapshot(ctx, layout.Machine(req.Dir), req.DiskOnly) }, c.Finish)
	case supervisorapi.OpSync:
		c.Finish(s.sync(c.WhileOpen(ctx)))
	case supervisorapi.OpDiskVersion:
		s.serveDiskVersion(c.WhileOpen(ctx), c)
	case supervisorapi.OpPause:
		s.operate(c.WhileOpen(ctx), func(ctx context.Context) error {
			s.renamedTo = req.RenamedTo
			defer func() { s.renamedTo = "" }()
			return s.pause(ctx)
		}, c.Finish)
	case supervisorapi.OpHooks:
		c.Finish(s.serveHooks(c, req.Hooks))
	case supervisorapi.OpServices:
		c.Finish(s.serveServices(c, *req.Services))
	case supervisorapi.OpStop:
		s.operate(c.WhileOpen(ctx), s.stop, c.Finish)
	case supervisorapi.OpUnpack:
		defer s.usage.enter()()
		s.admit()
		c.Finish(nil)
		c.Finish(s.unpack(req.Dir, c))
	case supervisorapi.OpExec:
		s.session(c, func(client *net.UnixConn) { s.exec(client, *req.Exec) })
	case supervisorapi.OpSSH, supervisorapi.OpDial, supervisorapi.OpForward, supervisorapi.OpPorts:
		s.serveAccess(c, req)
	default:
		c.Finish(problem.New(problem.Conflict, "%s was started by an older sbx, which cannot do this", s.Name).
			Next("run `sbx pause %[1]s`, then `sbx resume %[1]s`", s.Name))
	}
}

func needsGuest(op string) bool {
	return !slices.Contains([]string{supervisorapi.OpTimers, supervisorapi.OpWatch, supervisorapi.OpWeigh, supervisorapi.OpContain, supervisorapi.OpSet, supervisorapi.OpCeiling, supervisorapi.OpLabels}, op)
}

// admit waits for any operation to finish. If that ends the machine it never
// returns, and the daemon sees the supervisor go.
func (s *supervisor) admit() {
	s.machineLock <- struct{}{}
	<-s.machineLock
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
func (s *supervisor) session(c *supervisorapi.Channel, serve func(client *net.UnixConn)) {
	serveClient(s, c, c.ReceiveSocket, serve)
}

func serveClient[Socket io.Closer](s *supervisor, c *supervisorapi.Channel, receive func() (Socket, error), serve func(client Socket)) {
	var lock chan struct{}
	select {
	case s.machineLock <- struct{}{}:
		lock = s.machineLock
	case lock = <-s.lentLock:
	}
	s.sessions.Add(1)
	defer s.usage.enter()()
	<-lock
	defer s.sessions.Done()
	c.Finish(nil)
	client, err := receive()
	c.Close()
	if err != nil {
		return
	}
	defer client.Close()
	serve(client)
}
