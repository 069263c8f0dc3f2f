package tenant

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

const (
	// maxHeld is the longest body that is read ahead, so that it can be sent again.
	maxHeld = 1 << 20
	// undoLimit is how long a daemon has to undo a write whose client has hung up.
	undoLimit = 10 * time.Second
)

// errAgain means that a daemon is making way for another, and has done nothing.
var errAgain = errors.New("its daemon keeps making way for another")

// Forward has the daemon of p's tenant serve a request as p. Unlike [httputil.ReverseProxy], it passes on a
// client's half-close, which cancels a call and waits for the undoing, and it rides out an upgrade of the daemon.
func (s *Store) Forward(w http.ResponseWriter, r *http.Request, p principal.Principal) {
	out := r.Clone(context.Background())
	out.Close, out.TransferEncoding, out.Trailer = r.Header.Get("Upgrade") == "", nil, nil
	p.Attach(out.Header)
	out.Header.Del("Expect")
	out.Header.Del("Connection")
	if !out.Close {
		out.Header.Set("Connection", "Upgrade")
	}
	var held []byte
	var err error
	if r.ContentLength >= 0 && r.ContentLength <= maxHeld {
		held, err = io.ReadAll(r.Body)
	} else {
		_ = http.NewResponseController(w).EnableFullDuplex() // a refusal need not wait for the rest
		w.Header().Set("Connection", "close")
		out.Header.Set("Expect", "100-continue")
	}
	if template, ok := templateOf(r, held); ok && p.Tenant != "" {
		w = s.provideFor(w, r, p.Tenant, template)
	}
	for attempt := 0; err == nil; attempt++ {
		if err = s.forwardOnce(w, r, out, held, p.Tenant); err == nil {
			return
		}
		if errors.Is(err, errAgain) && attempt < 100 {
			err = nil
			time.Sleep(10 * time.Millisecond)
		}
	}
	refuse(w, err, p)
}

// forwardOnce has written nothing if it gives an error. held is the body, unless that is to be streamed.
func (s *Store) forwardOnce(w http.ResponseWriter, r, out *http.Request, held []byte, name string) error {
	conn, err := s.Dial(r.Context(), name)
	if err != nil {
		return err
	}
	defer conn.Close()
	unhook := context.AfterFunc(r.Context(), func() {
		_ = conn.CloseWrite()
		if r.Method == http.MethodGet {
			conn.Close()
		}
		_ = conn.SetReadDeadline(time.Now().Add(undoLimit))
	})
	defer unhook()

	body := &gated{decided: make(chan struct{})}
	switch {
	case r.ContentLength == 0:
		out.Body = nil
	case held != nil:
		out.Body = io.NopCloser(bytes.NewReader(held))
	default:
		body.Reader, out.Body = r.Body, io.NopCloser(body)
	}
	var unsent error
	var sending sync.WaitGroup
	sending.Go(func() {
		if unsent = out.Write(conn); unsent != nil {
			_ = conn.CloseWrite() // the daemon finds the body cut short, and undoes the call
		}
	})
	finish := sync.OnceFunc(func() {
		conn.Close()
		if body.decide(false); body.open {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now()) // the client may be silent
		}
		sending.Wait()
	})
	defer finish()

	in := bufio.NewReader(conn)
	reply, err := http.ReadResponse(in, out) //nolint:bodyclose // closing conn does that, without reading the rest
	for err == nil && reply.StatusCode == http.StatusContinue {
		body.decide(true)
		reply, err = http.ReadResponse(in, out) //nolint:bodyclose // likewise
	}
	switch {
	case err != nil:
		// On a Unix socket, either means that the daemon closed the connection with the request unread.
		if finish(); !body.open && r.Context().Err() == nil && (errors.Is(err, syscall.ECONNRESET) || errors.Is(unsent, syscall.EPIPE) || r.Method == http.MethodGet) {
			return errAgain
		}
		return problem.New(problem.Unavailable, "the daemon went away before it answered").Next("`sbx ls` starts another and shows what came of the command")
	case reply.Header.Get(sessionproto.RetryHeader) != "" && !body.open:
		return errAgain
	case reply.StatusCode == http.StatusSwitchingProtocols:
		unhook()
		return join(r.Context(), w, reply, conn, in)
	}
	body.decide(reply.StatusCode == http.StatusOK)
	relay(w, reply)
	return nil
}

// A gated body is not touched until the daemon wants it, so that it is whole for another attempt.
type gated struct {
	io.Reader
	once    sync.Once
	decided chan struct{}
	open    bool
}

func (g *gated) decide(open bool) {
	g.once.Do(func() {
		g.open = open && g.Reader != nil
		close(g.decided)
	})
}

func (g *gated) Read(p []byte) (int, error) {
	if <-g.decided; !g.open {
		return 0, io.ErrClosedPipe
	}
	return g.Reader.Read(p)
}

// refuse tells the operator why. Anybody else might learn about the host from that.
func refuse(w http.ResponseWriter, err error, p principal.Principal) {
	status, why := http.StatusFailedDependency, *sessionproto.Error(err)
	switch {
	case errors.Is(err, errClosed):
		status = http.StatusServiceUnavailable
		w.Header().Set(sessionproto.RetryHeader, "1")
	case problem.Is(err, problem.NotFound):
		status = http.StatusNotFound
	case p.Token != "" && strings.Contains(why.Message+why.Hint, "/"):
		why.Message, why.Hint = "the daemon that has your workspaces cannot be reached", "ask the operator, to whom `sbx tenant info` says why"
		fallthrough
	default:
		why.Code = string(problem.Unavailable)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(sessionproto.Line[struct{}]{Error: &why}) // fails only if the client has gone
}
