package e2b

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/internal/base/problem"
	"sbx/internal/state/netpolicy"
)

const (
	idHeader      = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"

	// interpreterPort runs code for whoever reaches it, so it is never public.
	interpreterPort = 49999
)

// A destination is a port of a sandbox. A signed address may have no ID, and a port that cannot be read is 0.
type destination struct {
	id   string
	port uint16
}

// destinationOf tells traffic for a sandbox from a control call, which some SDKs send with a sandbox's headers.
func destinationOf(r *http.Request) (to destination, forSandbox bool) {
	first, _, _ := strings.Cut(strings.ToLower(r.Host), ".")
	if number, id, named := strings.Cut(first, "-"); named && (len(id) == plainID || len(id) == markLength+plainID) {
		if port, err := netpolicy.ParsePort(number); err == nil {
			return destination{id, port}, true
		}
	}
	to.id = r.Header.Get(idHeader)
	to.port, _ = netpolicy.ParsePort(cmp.Or(r.Header.Get(portHeader), strconv.Itoa(envd.Port)))
	return to, to.port == envd.Port && envd.Serves(r.URL.Path) && (to.id != "" || r.URL.Query().Has("signature")) || to.port != envd.Port && to.id != ""
}

// unreachable is how the SDKs are told that a sandbox, or a port of it, does not answer.
func unreachable(err error) error { return statusError{http.StatusBadGateway, err} }

func (s *Server) serveSandbox(c *call, to destination) error {
	id, err := s.admit(c, to)
	if err != nil {
		return err
	}
	box, err := s.find(c.ctx, id)
	if err == nil && !box.running() && box.AutoResume {
		box, err = s.autoResume(c.ctx, id)
	}
	switch {
	case failedWith(err, problem.NotFound):
		return unreachable(notFound(id))
	case err != nil:
		return err
	case !box.running():
		return unreachable(problem.New(problem.Conflict, "the sandbox %s was not found among those that run: it is paused", id).Next("connect to it"))
	case to.port != envd.Port:
		return s.proxy(c, box, to.port)
	case !envd.Serves(c.URL.Path):
		return unsupportedCall(c)
	}
	s.envd.Serve(c.w, c.Request, envd.Sandbox{Workspace: box.Name, ID: id, User: box.workspace.User})
	return nil
}

func (s *Server) autoResume(ctx context.Context, id string) (box sandbox, err error) {
	err = s.inTurn(ctx, id, func(found sandbox) (err error) {
		if box = found; !box.running() {
			box, err = s.wake(s.ctx, box, max(box.Timeout, usualTimeout))
		}
		return err
	})
	return box, err
}

// admit gives the ID of the sandbox that a request may reach. It looks at no workspace.
func (s *Server) admit(c *call, to destination) (id string, _ error) {
	hasAccess := to.id != "" && same(c.Header.Get(accessHeader), s.Keys.accessToken(to.id))
	r, known := s.sandboxes.get(to.id)
	switch {
	case to.port == 0:
		return "", invalid("%s is not a port", portHeader)
	case hasAccess:
		return to.id, nil
	case to.port == envd.Port && c.URL.Query().Has("signature"):
		return s.signer(c.Request, to.id)
	case to.port != envd.Port && same(c.Header.Get(trafficHeader), s.Keys.trafficToken(to.id)):
		return to.id, nil
	case to.port == envd.Port || to.port == interpreterPort:
		return "", problem.New(problem.Unauthorized, "the request lacks the sandbox's access token").Next("connect to the sandbox with an API key, which gives it")
	case !known:
		return "", unreachable(notFound(to.id))
	case r.Network.AllowPublicTraffic != nil && !*r.Network.AllowPublicTraffic:
		return "", problem.New(problem.Forbidden, "the sandbox takes no public traffic").Next("send its traffic access token as %s", trafficHeader)
	}
	return to.id, nil
}

// signer finds the sandbox whose token signed a file's address. Only a host name can have told which it is.
func (s *Server) signer(r *http.Request, id string) (string, error) {
	candidates := []record{{ID: id}}
	if id == "" {
		candidates = s.sandboxes.all()
	}
	for _, candidate := range candidates {
		switch err := envd.CheckSignature(r, s.Keys.accessToken(candidate.ID)); {
		case err == nil:
			return candidate.ID, nil
		case errors.Is(err, envd.ErrExpired):
			return "", problem.New(problem.Unauthorized, "%w", err)
		}
	}
	return "", problem.New(problem.Unauthorized, "invalid signature")
}

// proxy uses a connection for one request, so that the server in the guest sees a client go.
func (s *Server) proxy(c *call, box sandbox, port uint16) (failure error) {
	scheme, host := "http", c.Host
	if box.Network.speaksTLS(port) {
		scheme = "https"
	}
	if mask := box.Network.MaskRequestHost; mask != "" {
		host = maskedHost(mask, port)
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery, p.Out.Host = scheme, "localhost", p.In.URL.RawQuery, host
			p.SetXForwarded()
			p.Out.Header.Del(trafficHeader)
			// The server's own clients may use that header too.
			if same(p.In.Header.Get(accessHeader), s.Keys.accessToken(box.ID)) {
				p.Out.Header.Del(accessHeader)
			}
			if p.In.Header.Get(idHeader) != "" {
				p.Out.Header.Del(keyHeader)
			}
		},
		Transport: &http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				conn, err := s.Client.Dial(c.ctx, box.Name, int(port))
				if err != nil {
					return nil, problem.New(problem.Unavailable, "the sandbox is running but its port is not open: nothing answers on %d", port)
				}
				return conn, nil
			},
			// The connection goes to the guest and nowhere else, so there is nobody to tell it from.
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { failure = unreachable(err) },
	}
	if c.ContentLength < 0 {
		_ = http.NewResponseController(c.w).EnableFullDuplex() // HTTP/2 always is
	}
	proxy.ServeHTTP(c.w, c.Request)
	return failure
}
