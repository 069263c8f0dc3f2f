// Package broker is the git server that a guest sees. It never relays a guest's
// bytes: it answers from the host's mirror, and makes each push anew with the
// host's git. So no credential and no unchecked command can pass through it.
package broker

import (
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"sbx/gitsync/internal/lfs"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
	"sbx/internal/state/checkouts"
)

const (
	// Port is the broker's, on the gateway of every workspace. Root is kept in guests' checkouts.
	Port = 9419
	Root = checkouts.BrokerURL

	// maxAtOnce bounds the processes and the memory that a guest can take on the host.
	maxAtOnce = 4
	// maxTime ends a request whose guest has stopped reading or writing.
	maxTime = 2 * time.Hour
)

// A Push is what became of one ref or one large file that a guest pushed.
type Push struct {
	Repo, Ref string
	LargeFile lfs.Pointer
	// Old and New are commits, or "" for none.
	Old, New string
	// Refusal is "" if the push was made.
	Refusal string
}

// A Broker is the [http.Handler] for one workspace.
type Broker struct {
	Access checkouts.Access
	// Options is asked at each request, since the user's login may have changed.
	Options func() (remote.Options, error)
	// Scratch is a directory of its own.
	Scratch string
	Pushed  func(Push)

	start    sync.Once
	slots    chan struct{}
	uploaded atomic.Int64
	// listings has what each source was last said to hold, which is what a guest then asks for.
	listings sync.Map
}

// A call is one request for one source.
type call struct {
	*Broker
	ctx     context.Context
	w       http.ResponseWriter
	request *http.Request
	source  checkouts.Source
	rule    string
	options remote.Options
	remote  *remote.Remote
}

func (b *Broker) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.start.Do(func() { b.slots = make(chan struct{}, maxAtOnce) })
	select {
	case b.slots <- struct{}{}:
		defer func() { <-b.slots }()
	case <-r.Context().Done():
		return
	}
	deadline, control := time.Now().Add(maxTime), http.NewResponseController(w)
	_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline) // a connection takes them
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	if err := b.serve(ctx, w, r); err != nil {
		fail(w, r, problem.From(err))
	}
}

func (b *Broker) serve(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	options, err := b.Options()
	if err != nil {
		return err
	}
	if err := b.misdirected(r.URL.Path); err != nil {
		return err
	}
	id, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	at := slices.IndexFunc(b.Access.Sources, func(s checkouts.Source) bool { return s.ID() == id })
	if at < 0 {
		return problem.New(problem.NotFound, "this workspace was given no access to that repository")
	}
	c := &call{Broker: b, ctx: ctx, w: w, request: r, source: b.Access.Sources[at], rule: b.Access.Push, options: options}
	if c.source.FetchOnly {
		c.rule = None
	}
	if rest, found := strings.CutPrefix(rest, "info/lfs/objects/"); found {
		return c.largeFiles(rest)
	}
	if c.remote, err = open(ctx, c.source.Place, options); err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-cache")
	switch r.Method + " " + rest + "?" + r.URL.RawQuery {
	case "GET info/refs?service=" + uploadPack:
		return c.advertise(uploadPack)
	case "GET info/refs?service=" + receivePack:
		return c.advertise(receivePack)
	case "POST " + uploadPack + "?":
		return c.fetch()
	case "POST " + receivePack + "?":
		return c.push()
	}
	return problem.New(problem.NotFound, "this is a server for git's smart HTTP protocol")
}

// misdirected explains a request for another remote whose address starts with a
// source's. A checkout's insteadOf rule catches those too, and git has no exact one.
func (b *Broker) misdirected(path string) error {
	repo, first := strings.CutSuffix(path, "/info/refs")
	for _, s := range b.Access.Sources {
		if more, found := strings.CutPrefix(repo, "/"+s.ID()); first && found && more != "" {
			other := "'" + strings.ReplaceAll(s.Address+more, "'", `'\''`) + "'"
			return problem.New(problem.NotFound, "this workspace was given no access to %s, which git sent here because it starts with origin's address", other).
				Next("to reach it directly, run: git config url.%s.insteadOf %[1]s", other)
		}
	}
	return nil
}

// body is the request's, of which git compresses the short ones.
func (c *call) body(limit int64) (io.Reader, error) {
	body := c.request.Body
	if c.request.Header.Get("Content-Encoding") == "gzip" {
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return nil, malformed(err)
		}
	}
	return http.MaxBytesReader(c.w, body, limit), nil
}

func malformed(err error) error {
	return problem.New(problem.Invalid, "the request cannot be read: %v", err)
}

// fail never answers 401, at which the guest's git would ask for a password.
func fail(w http.ResponseWriter, r *http.Request, p *problem.Error) {
	status := http.StatusBadGateway
	switch p.Code {
	case problem.NotFound:
		status = http.StatusNotFound
	case problem.Invalid, problem.Conflict:
		status = http.StatusForbidden
	}
	text := explanation(p)
	if strings.Contains(r.URL.Path, "/info/lfs/") {
		replyJSON(w, status, map[string]string{"message": text})
	} else if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, uploadPack) {
		// git shows the body of no failed POST.
		w.Header().Set("Content-Type", "application/x-"+uploadPack+"-result")
		_, _ = w.Write(packet(nil, "ERR "+text))
	} else {
		http.Error(w, text, status)
	}
}

func explanation(p *problem.Error) string {
	return strings.TrimSuffix("sbx: "+p.Message+"; "+p.Hint, "; ")
}
