package daemon

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/measure"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/streams"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/workspace"
)

// upgrading serves a route whose connection becomes a session.
func upgrading[Request any](d *daemon, open func(c *call, req Request) (*workspace.Session, error)) handler {
	return handler{Operation: openapi.Operation{Request: typeOf[Request](), Upgrades: true}, serve: func(w http.ResponseWriter, r *http.Request) {
		var req Request
		err := decode(w, r, &req)
		if err == nil && r.Header.Get("Upgrade") != sessionproto.Upgrade {
			err = problem.New(problem.Invalid, "this route needs the header `Upgrade: %s`", sessionproto.Upgrade).Next("docs/reference/api.md describes sessions")
		}
		if err != nil {
			fail(w, err)
			return
		}
		c, header := newCall(r), http.Header{"Connection": {"Upgrade"}, "Upgrade": {sessionproto.Upgrade}}
		var mu sync.Mutex
		c.ctx = noticesInHeader(c.ctx, header, &mu)
		session, err := open(c, req)
		if err != nil {
			fail(w, err)
			return
		}
		defer session.Close()
		var reply bytes.Buffer
		mu.Lock()
		reply.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
		_ = header.Write(&reply) // a buffer takes all
		reply.WriteString("\r\n")
		mu.Unlock()
		measure.NoteStatus(w, http.StatusSwitchingProtocols)
		if err := handOver(w, reply.Bytes(), session, principal.Of(c.ctx).Label != ""); err != nil {
			d.log.Warn("could not hand a session over", "path", r.URL.Path, "error", err)
		}
	}}
}

// handOver gives a client's Unix socket to a supervisor. From then on the daemon has no
// part in it, and may be stopped or replaced. Any other connection it has to carry itself, as it does one that it may have to end.
func handOver(w http.ResponseWriter, reply []byte, session *workspace.Session, revocable bool) error {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(reply); err != nil {
		return err
	}
	if local, ok := conn.(*net.UnixConn); ok && !revocable {
		return session.Hand(local)
	}
	ours, err := takeSession(session, nil)
	if err == nil {
		streams.Join(ours, conn.(streams.Stream))
	}
	return err
}

// takeSession makes the daemon itself the client of a session.
func takeSession(session *workspace.Session, err error) (*net.UnixConn, error) {
	if err != nil {
		return nil, err
	}
	defer session.Close()
	ours, theirs, err := unixsock.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := session.Hand(theirs); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return ours, nil
}

// run runs a command for a call, and hangs it up if the call ends first.
func (d *daemon) run(c *call, req api.ExecRequest, stdin io.Reader, stdout, stderr io.Writer) (api.Exit, error) {
	conn, err := takeSession(d.workspaces.Exec(c.ctx, c.name, req))
	if err != nil {
		return api.Exit{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(c.ctx, func() { conn.Close() })()
	exit, err := sessionproto.NewFrames(conn).Attend(stdin, stdout, stderr)
	return exit, sessionproto.Explain(c.ctx, c.name, err)
}
