package e2b

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// A Backend serves what a [Front] passes on. It believes all that it is told, so only a daemon's owner may reach it.
type Backend struct {
	// Quitting ends when the daemon is to stop.
	Quitting context.Context
	// Options gives those of the server, whose keys are the front's to say.
	Options func() (Options, error)
	// Keys gives the state directory's own.
	Keys func() (*Keys, error)
	// Tenants are searched for the sandbox that has signed an address.
	Tenants Tenants
	// Lend gives one of them a built-in template that this daemon has.
	Lend func(ctx context.Context, tenant, template string)

	mu     sync.Mutex
	server *Server
	cancel func()
}

// Close returns when the server's builds have been undone.
func (b *Backend) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shut()
}

func (b *Backend) shut() {
	if b.server != nil {
		b.cancel()
		b.server.Wait()
		b.server = nil
	}
}

func (b *Backend) open(m mandate) (*Server, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.Quitting.Err() != nil:
		return nil, statusError{http.StatusServiceUnavailable, errors.New("the daemon of sbx is stopping")}
	case b.server != nil && b.server.site == m.Site && bytes.Equal(b.server.Keys.seed, m.Seed):
		return b.server, nil
	}
	b.shut()
	options, err := b.Options()
	if err != nil {
		return nil, err
	}
	options.Keys = keysFrom(options.Dir, m.Seed)
	ctx, cancel := context.WithCancel(b.Quitting)
	if b.server, err = openAt(ctx, options, m.Site); err != nil {
		cancel()
	}
	b.cancel = cancel
	return b.server, err
}

func (b *Backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{Request: r, w: w, ctx: r.Context()}
	if err := b.serve(c); err != nil {
		_ = c.reply(statusOf(err), object{"code": statusOf(err), "message": explain(err)})
	}
}

func (b *Backend) serve(c *call) error {
	var m mandate
	if err := json.Unmarshal([]byte(c.Header.Get(mandateHeader)), &m); err != nil {
		return invalid("the header %s cannot be read: %w", mandateHeader, err)
	}
	// It has the seed, and the request may be on its way to a guest.
	c.Header.Del(mandateHeader)
	switch m.Task {
	case keyTask:
		return b.ensureKey(c)
	case lendTask:
		return b.lend(c, m.Site)
	case signerTask:
		return c.reply(http.StatusOK, findSigner(b.Tenants, c.Request))
	}
	if len(m.Seed) == 0 {
		return invalid("the header %s has no seed", mandateHeader)
	}
	s, err := b.open(m)
	if err != nil {
		return err
	}
	if m.Task == prepareTask {
		s.prepareAloud(c)
		return nil
	}
	r := c.WithContext(context.WithValue(c.ctx, mandateKey{}, m))
	if r.RemoteAddr = m.Client; m.TLS {
		r.TLS = new(tls.ConnectionState)
	}
	s.ServeHTTP(c.w, r)
	return nil
}

// ensureKey answers as sbx's own API does, so that an error keeps its code and its hint.
func (b *Backend) ensureKey(c *call) error {
	var req api.TokenRequest
	if err := c.decode(&req); err != nil {
		return err
	}
	var key string
	keys, err := b.Keys()
	if err == nil {
		key, err = keys.Ensure(req)
	}
	if err != nil {
		return c.reply(http.StatusOK, sessionproto.Line[string]{Error: sessionproto.Error(err)})
	}
	return c.reply(http.StatusOK, sessionproto.Line[string]{Result: new(keys.ForFront(key))})
}

// lend has the operator build the template of a plain sandbox, once for all tenants, whose own users may not be able to.
func (b *Backend) lend(c *call, at site) error {
	var tenant string
	options, err := b.Options()
	if err := cmp.Or(c.decode(&tenant), err); err != nil {
		return err
	}
	(&Server{Options: options, site: at}).prepareAloud(c)
	b.Lend(c.ctx, tenant, PlainTemplate) // the front reads to the end of the reply
	return nil
}

// prepareAloud answers in lines.
func (s *Server) prepareAloud(c *call) {
	defer s.Busy()()
	lines := json.NewEncoder(c.w)
	end := sessionproto.Line[string]{Result: new("")}
	if err := s.Prepare(progress.With(c.ctx, func(e progress.Event) {
		_ = lines.Encode(sessionproto.Line[string]{Progress: (*api.Progress)(&e)}) // a failure cancels the call
		_ = http.NewResponseController(c.w).Flush()
	})); err != nil {
		end = sessionproto.Line[string]{Error: sessionproto.Error(err)}
	}
	_ = lines.Encode(end)
}

// findSigner gives the ID of the sandbox behind a front whose token signed a file's address, or nothing.
// It only reads files, so a stranger's guess starts no daemon.
func findSigner(tenants Tenants, r *http.Request) string {
	names, _ := tenants.Names() // the signature is then refused
	for _, name := range append([]string{""}, names...) {
		dir := tenants.Home(name).E2B()
		keys, err := readKeys(dir)
		if err != nil {
			continue
		}
		entries, _ := os.ReadDir(dir.Sandboxes())
		for _, entry := range entries {
			id := strings.TrimSuffix(entry.Name(), ".json")
			if at, _ := siteOf(id, plainID); at.Tenant != keys.tag() {
				continue
			}
			if err := envd.CheckSignature(r, keys.accessToken(id)); err == nil || errors.Is(err, envd.ErrExpired) {
				return id
			}
		}
	}
	return ""
}

// readLines gives the result of a task, and passes its progress to ctx.
func readLines(ctx context.Context, response *http.Response) (string, error) {
	defer response.Body.Close()
	defer io.Copy(io.Discard, response.Body) //nolint:errcheck // the result has been read
	decoder := json.NewDecoder(response.Body)
	if response.StatusCode != http.StatusOK {
		var refusal struct{ Message string }
		_ = decoder.Decode(&refusal) // the status says something
		return "", problem.New(problem.Unavailable, "the E2B server answered %s: %s", response.Status, refusal.Message)
	}
	for {
		var line sessionproto.Line[string]
		switch err := decoder.Decode(&line); {
		case err != nil:
			return "", problem.New(problem.Unavailable, "the E2B server went away: %w", err).Next("try again")
		case line.Error != nil:
			return "", line.Error
		case line.Result != nil:
			return *line.Result, nil
		case line.Progress != nil:
			progress.Report(ctx, progress.Event(*line.Progress))
		}
	}
}
