package e2b

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/recheck"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/proto/sessionproto"
)

// maxReply holds the longest page of sandboxes with the most metadata.
const maxReply = 128 * units.MiB

// A frontCall is a call whose tenant is known.
type frontCall struct {
	*call
	tenant *tenant
	from   *resolved
}

type frontCallKey struct{}

// unsent marks the failure of a request that its server has not seen.
type unsent struct{ error }

func (e unsent) Unwrap() error { return e.error }

// sent is false only if it is safe to make the request again elsewhere.
func sent(err error) bool {
	_, early := errors.AsType[unsent](err)
	return !early
}

// backendHost is a name by which connections are pooled.
func backendHost(node, tenant string) string {
	return "n" + hex.EncodeToString([]byte(node)) + ".t" + hex.EncodeToString([]byte(tenant)) + ".invalid"
}

func (f *Front) newTransport() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			labels := strings.Split(address, ".")
			node, _ := hex.DecodeString(labels[0][1:]) // as backendHost wrote them
			tenant, _ := hex.DecodeString(labels[1][1:])
			ctx, cancel := timeouts.Within(ctx, time.Minute)
			defer cancel()
			conn, err := f.Dial(ctx, string(node), string(tenant))
			if err != nil {
				return nil, unsent{err}
			}
			return conn, nil
		},
		// Shorter than a backend keeps a connection, so that none is closed under a request.
		IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 64,
		DisableCompression: true, ReadBufferSize: 32 << 10, WriteBufferSize: 32 << 10,
	}
}

// direct points a request at a backend.
func direct(out *http.Request, node string, t *tenant, m mandate) {
	out.URL.Scheme, out.URL.Host = "http", backendHost(node, t.name)
	if m.Site.Tenant = t.tag; node != "" {
		m.Site.Node = cluster.Tag(node)
	}
	if t.keys != nil {
		m.Seed = t.keys.seed
	}
	text, _ := json.Marshal(m) // strings cannot fail
	out.Header.Set(mandateHeader, string(text))
}

func (c *frontCall) mandate() mandate {
	return mandate{Key: c.key, From: c.from, Client: c.RemoteAddr, TLS: c.TLS != nil || c.Header.Get("X-Forwarded-Proto") == "https"}
}

// onNode gives a context that ends if the node is lost, which no connection would notice for minutes.
func (f *Front) onNode(ctx context.Context, node string) (context.Context, func()) {
	if node == "" {
		return ctx, func() {}
	}
	return recheck.While(ctx, func() error {
		if n, known := f.Cluster.Node(node); !known || n.Lost {
			return lostNode(node)
		}
		return nil
	})
}

// failure keeps from the client what went wrong between the servers, which may name their addresses and paths.
func (f *Front) failure(ctx context.Context, node string, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	f.Log.Warn("could not reach an E2B server", "node", node, "error", err)
	where := "the tenant's daemon"
	if node != "" {
		where = "the node " + node
	}
	told := error(statusError{http.StatusServiceUnavailable, problem.New(problem.Unavailable, "%s does not answer", where).Next("try again")})
	if !sent(err) {
		return unsent{told}
	}
	return told
}

// pass relays a call of any length and kind.
func (f *Front) pass(c *frontCall, node string) (failure error) {
	ctx, stop := f.onNode(c.ctx, node)
	defer stop()
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			p.Out.Header.Del("Expect")
			direct(p.Out, node, c.tenant, c.mandate())
		},
		Transport: f.transport, FlushInterval: -1,
		ErrorLog:     slog.NewLogLogger(f.Log.Handler(), slog.LevelDebug),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) { failure = f.failure(ctx, node, err) },
	}
	if c.ContentLength < 0 {
		_ = http.NewResponseController(c.w).EnableFullDuplex() // HTTP/2 always is
	}
	proxy.ServeHTTP(c.w, c.WithContext(ctx))
	return failure
}

// A reply is a whole answer that has yet to be given.
type reply struct {
	status int
	header http.Header
	body   bytes.Buffer
}

func (r *reply) Header() http.Header         { return r.header }
func (r *reply) WriteHeader(status int)      { r.status = status }
func (r *reply) Write(p []byte) (int, error) { return r.body.Write(p) }

func (r *reply) failed() bool { return r.status >= http.StatusBadRequest }

// lacksRoom tells a full node from a quota, which has the same status and is the same on every node.
func (r *reply) lacksRoom() bool {
	return r.status == http.StatusTooManyRequests && !bytes.Contains(r.body.Bytes(), []byte("the quota is"))
}

// give answers a call with a reply, or with the error that there was in place of one.
func (c *frontCall) give(r *reply, err error) error {
	if err != nil {
		return err
	}
	r.header.Del(positionHeader)
	maps.Copy(c.w.Header(), r.header)
	c.w.WriteHeader(r.status)
	_, _ = c.w.Write(r.body.Bytes()) // a client that has gone is nobody's fault
	return nil
}

// ask sends the call itself to a node, with a body that has been read already.
func (f *Front) ask(c *frontCall, node string, body []byte) (*reply, error) {
	return f.askFor(c, node, c.Method, c.URL.RequestURI(), body)
}

// askFor makes any call with the key of c.
func (f *Front) askFor(c *frontCall, node, method, path string, body []byte) (*reply, error) {
	if err := f.checkNode(node); err != nil {
		return nil, unsent{err}
	}
	ctx, stop := f.onNode(c.ctx, node)
	defer stop()
	out, err := http.NewRequestWithContext(ctx, method, "http://backend"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if key := c.Header.Get(sessionproto.KeyHeader); key != "" {
		out.Header.Set(sessionproto.KeyHeader, key)
	}
	out.Host = c.Host
	direct(out, node, c.tenant, c.mandate())
	response, err := f.transport.RoundTrip(out)
	if err != nil {
		return nil, f.failure(ctx, node, err)
	}
	defer response.Body.Close()
	r := &reply{status: response.StatusCode, header: response.Header}
	if _, err := io.Copy(r, io.LimitReader(response.Body, maxReply)); err != nil {
		return nil, f.failure(ctx, node, err)
	}
	return r, nil
}
