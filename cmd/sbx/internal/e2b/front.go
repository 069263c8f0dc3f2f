package e2b

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/cmd/sbx/internal/recheck"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
)

// maxSearches bounds the signatures that are looked for at once, since any stranger can ask for that.
const maxSearches = 4

// Tenants are the state directories that a front or a backend may read. The name "" is the operator.
type Tenants interface {
	Names() ([]string, error)
	Home(tenant string) layout.Home
}

// FrontOptions are what a [Front] needs of its daemon or its router.
type FrontOptions struct {
	Tenants Tenants
	// Dial connects to the [Backend] in a tenant's daemon. On a single host there is no node.
	Dial func(ctx context.Context, node, tenant string) (net.Conn, error)
	// Cluster is nil on a single host.
	Cluster Cluster
	Log     *slog.Logger
}

// A Front is one address for the servers of all tenants and nodes. It keeps nothing that it could not read again.
type Front struct {
	FrontOptions
	directory directory
	transport *http.Transport
	control   *http.ServeMux
	searches  chan struct{}
	errands   sync.Map // *errand
	// nobody has nothing. It words the refusals, which are therefore the same whether a tenant exists or not.
	nobody *Server
}

// NewFront opens nothing yet.
func NewFront(options FrontOptions) *Front {
	f := &Front{FrontOptions: options, directory: directory{tenants: options.Tenants, withOperator: options.Cluster != nil}, searches: make(chan struct{}, maxSearches)}
	f.nobody = &Server{
		Options: Options{Keys: keysFrom(os.DevNull, []byte(rand.Text())), Log: options.Log},
		ctx:     context.Background(), sandboxes: new(table[record]),
	}
	f.transport = f.newTransport()
	if f.Cluster != nil {
		f.control = f.routeToNodes()
	}
	return f
}

// Close drops the idle connections.
func (f *Front) Close() { f.transport.CloseIdleConnections() }

// IsCall tells a request of E2B's SDKs from one for sbx's own API.
func IsCall(r *http.Request) bool {
	_, forSandbox := destinationOf(r)
	_, hasToken := tokenOf(r)
	return forSandbox || hasToken || r.Header.Get(keyHeader) != "" && !strings.HasPrefix(r.URL.Path, "/v1/")
}

// tokenOf reads the two calls that have tokens of their own.
func tokenOf(r *http.Request) (token string, needed bool) {
	switch {
	case strings.HasPrefix(r.URL.Path, "/uploads/"):
		return r.URL.Query().Get("token"), true
	case strings.HasPrefix(r.URL.Path, "/volumecontent/"):
		return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), true
	}
	return "", false
}

// Handler serves what belongs to a tenant, and leaves the rest to the operator's own server, if there is one.
func (f *Front) Handler(own *Server) http.Handler {
	return f.nobody.answer(func(c *call) error {
		if served, err := f.serve(c, own); served || err != nil {
			return err
		}
		if own == nil {
			return f.refusal(c)
		}
		own.ServeHTTP(c.w, c.Request)
		return nil
	})
}

func (f *Front) serve(c *call, own *Server) (served bool, err error) {
	to, forSandbox := destinationOf(c.Request)
	at, marked := siteOf(to.id, plainID)
	token, hasToken := tokenOf(c.Request)
	switch {
	case forSandbox && to.id == "":
		if own != nil {
			if _, unsigned := own.signer(c.Request, ""); unsigned == nil {
				return false, nil
			}
		}
		if to.id, err = f.signer(c); err != nil {
			return false, err
		}
		if at, marked = siteOf(to.id, plainID); marked {
			c.Header.Set(idHeader, to.id)
		}
	case forSandbox:
	case hasToken:
		at, marked = siteOf(token, plainToken)
	default:
		return f.serveKeyed(c, own)
	}
	if !marked {
		return false, nil
	}
	tenant, known := f.directory.find(at.Tenant)
	if !known {
		return false, nil
	}
	if own != nil {
		defer own.Busy()()
	}
	node, err := f.nodeOf(at.Node)
	if err == nil {
		err = f.pass(&frontCall{call: c, tenant: tenant}, node)
	}
	if forSandbox && err != nil {
		// These are the words and the status at which an SDK takes a sandbox for gone.
		err = unreachable(problem.New(problem.NotFound, "%w: %s", notFound(to.id), explain(err)))
	}
	return true, err
}

func (f *Front) serveKeyed(c *call, own *Server) (served bool, _ error) {
	key := c.Header.Get(keyHeader)
	if len(key) != plainKey+tenantTagLength {
		return false, nil
	}
	tenant, known := f.directory.find(key[plainKey:])
	if !known {
		return false, nil
	}
	name, _, err := tenant.keys.Check(key[:plainKey])
	if err != nil && f.Cluster != nil {
		f.Cluster.Refresh(c.ctx, tenant.name) // another router may just have made it
		name, _, err = tenant.keys.Check(key[:plainKey])
	}
	if err != nil {
		return true, err
	}
	if own != nil {
		defer own.Busy()()
	}
	ctx, stop := recheck.While(c.ctx, func() error {
		_, _, err := tenant.keys.Check(key[:plainKey])
		return err
	})
	defer stop()
	fc := &frontCall{call: &call{Request: c.Request, w: c.w, ctx: ctx, key: name}, tenant: tenant}
	if f.Cluster == nil {
		return true, f.pass(fc, "")
	}
	f.control.ServeHTTP(c.w, c.WithContext(context.WithValue(ctx, frontCallKey{}, fc)))
	return true, nil
}

func (f *Front) refusal(c *call) (err error) {
	to, forSandbox := destinationOf(c.Request)
	_, hasToken := tokenOf(c.Request)
	switch {
	case forSandbox:
		_, err = f.nobody.admit(c, to)
	case hasToken && strings.HasPrefix(c.URL.Path, "/uploads/"):
		err = f.nobody.upload(c)
	case hasToken:
		err = noVolumeToken()
	default:
		_, _, err = f.nobody.Keys.Check("")
	}
	return err
}

// signer gives nothing for a signature that no sandbox made.
func (f *Front) signer(c *call) (string, error) {
	if !envd.MayBeSigned(c.Request) {
		return "", nil
	}
	select {
	case f.searches <- struct{}{}:
		defer func() { <-f.searches }()
	case <-c.ctx.Done():
		return "", context.Cause(c.ctx)
	}
	if f.Cluster == nil {
		return findSigner(f.Tenants, c.Request), nil
	}
	return f.askForSigner(c), nil
}
