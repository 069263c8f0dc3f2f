package e2b

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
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
	switch m.Task {
	case prepareTask:
		s.prepareAloud(c)
		return nil
	case resolveTask, buildsTask:
		var name string
		if err := c.decode(&name); err != nil {
			return err
		}
		found, err := s.lookUp(m.Task, name)
		text, _ := json.Marshal(found) // it has been stored as JSON
		return c.replyLine(string(text), err)
	}
	r := c.WithContext(context.WithValue(c.ctx, mandateKey{}, m))
	if r.RemoteAddr = m.Client; m.TLS {
		r.TLS = new(tls.ConnectionState)
	}
	s.ServeHTTP(c.w, r)
	return nil
}
