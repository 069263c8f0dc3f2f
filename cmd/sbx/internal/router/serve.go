package router

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// A call is a request that has been admitted.
type call struct {
	*http.Request
	w  http.ResponseWriter
	op openapi.Operation
	// who is what nodes are told. The first token is an ordinary one to them, since their files and ports are not for it.
	who   principal.Principal
	admin bool
	name  string
}

// none is the request or the result of a call that has none.
type none = struct{}

// handler serves the API to those who have a token.
func (r *Router) handler() http.Handler {
	return r.routes(func(req *http.Request) (bearer, error) {
		scheme, secret, _ := strings.Cut(req.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			secret = ""
		}
		return r.tokens.check(req.Context(), strings.TrimSpace(secret))
	})
}

func (r *Router) routes(identify func(*http.Request) (bearer, error)) http.Handler {
	mux, allowed, rules := http.NewServeMux(), map[string][]string{}, r.rules()
	for _, op := range daemon.Operations() {
		method, path, _ := strings.Cut(op.Pattern, " ")
		allowed[path] = append(allowed[path], method)
		mux.Handle(op.Pattern, r.measured(op.ID, r.admit(op, r.ruleFor(rules, op), identify)))
	}
	for path, methods := range allowed {
		mux.HandleFunc(path, func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			daemon.Refuse(withStatus{w, http.StatusMethodNotAllowed}, noRoute(req))
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) { daemon.Refuse(w, noRoute(req)) })
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// The mux would redirect these, to some other route.
		if escaped := req.URL.EscapedPath(); path.Clean(escaped) != escaped {
			daemon.Refuse(w, noRoute(req))
			return
		}
		mux.ServeHTTP(w, req)
	})
}

func noRoute(req *http.Request) error {
	return problem.New(problem.NotFound, "the router has no route %.20s %.200q", req.Method, req.URL.Path).Next("/v1/openapi.json lists the routes")
}

func (r *Router) admit(op openapi.Operation, serve rule, identify func(*http.Request) (bearer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithCancelCause(req.Context())
		defer cancel(nil)
		c := &call{w: w, op: op, name: req.PathValue("name")}
		if !op.Public {
			b, err := identify(req)
			if err == nil {
				c.who, err = r.actor(ctx, b, req.Header)
				c.admin = b.admin
			}
			if err != nil {
				w.Header().Set("Connection", "close") // or the server would wait for a stranger's body
				daemon.Refuse(w, err)
				return
			}
			defer context.AfterFunc(b.valid, func() {
				cancel(problem.New(problem.Unauthorized, "the token was removed or has expired"))
				if conn, ok := ctx.Value(connKey{}).(io.Closer); ok {
					conn.Close()
				}
			})()
		}
		if err := daemon.CheckQuery(req, op); err != nil {
			daemon.Refuse(w, err)
			return
		}
		c.Request = req.WithContext(principal.With(ctx, c.who))
		serve(c)
	}
}

type connKey struct{}

// actor gives who a bearer acts as. The first token may act in any tenant, as a host's owner may.
func (r *Router) actor(ctx context.Context, b bearer, header http.Header) (principal.Principal, error) {
	who := b.Principal
	if b.admin {
		who.Token = ""
	}
	who, err := who.ActAs(header)
	if who.Token = b.Token; err == nil && who.Tenant != b.Tenant {
		_, err = r.tenant(ctx, who.Tenant)
	}
	return who, err
}

// permitted is the daemon's check of a route, for those that the router answers itself.
func (c *call) permitted() error {
	who := c.who
	if c.admin {
		who.Token = ""
	}
	err := c.op.Access.Check(who)
	if who.Token = ""; err != nil && c.op.Access.Check(who) == nil && c.op.Access.Check(principal.Principal{Token: c.who.Token}) != nil {
		return problem.From(err).Next("use the cluster's first token, which is in the chart's Secret")
	}
	return err
}

// answer replies with what do gives. Its context takes progress, and the news that a node has replayed a result.
func answer[Result any](r *Router, c *call, do func(context.Context) (Result, error)) {
	daemon.Answer(r.log, c.w, c.Request, func(ctx context.Context) (Result, error) {
		return do(context.WithValue(ctx, replayKey{}, func() { c.w.Header().Set(sessionproto.ReplayHeader, "true") }))
	})
}

// exchange is the rule for a call whose request and result are JSON, and that the router has a part in.
func exchange[Request, Result any](r *Router, do func(ctx context.Context, c *call, req Request) (Result, error)) rule {
	return func(c *call) {
		var req Request
		err := c.permitted()
		if err == nil {
			err = daemon.Decode(c.w, c.Request, &req)
		}
		if err != nil {
			daemon.Refuse(c.w, err)
			return
		}
		answer(r, c, func(ctx context.Context) (Result, error) { return do(ctx, c, req) })
	}
}

// plain is exchange for a call with no request.
func plain[Result any](r *Router, do func(context.Context, *call) (Result, error)) rule {
	return exchange(r, func(ctx context.Context, c *call, _ none) (Result, error) { return do(ctx, c) })
}

// listing is plain for a list, of which a page is sent.
func listing[Item any](r *Router, list func(context.Context, *call) ([]Item, error)) rule {
	return plain(r, func(ctx context.Context, c *call) ([]Item, error) {
		all, err := list(ctx, c)
		if err != nil {
			return nil, err
		}
		return daemon.Page(c.Request, all)
	})
}

// measured counts a route's requests by status, and times them.
func (r *Router) measured(route string, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		began, seen := time.Now(), &statusSeen{w, http.StatusOK}
		r.calls.Add(1)
		defer func() {
			r.calls.Add(-1)
			r.metrics.GetOrCreateCounter(fmt.Sprintf(`sbx_router_requests_total{route=%q,status="%d"}`, route, seen.status)).Inc()
			r.metrics.GetOrCreatePrometheusHistogram(fmt.Sprintf(`sbx_router_request_duration_seconds{route=%q}`, route)).UpdateDuration(began)
		}()
		serve(seen, req)
	}
}

type statusSeen struct {
	http.ResponseWriter
	status int
}

func (s *statusSeen) WriteHeader(status int) {
	s.status = status
	s.ResponseWriter.WriteHeader(status)
}

func (s *statusSeen) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// withStatus replies with another status than it is given.
type withStatus struct {
	http.ResponseWriter
	status int
}

func (w withStatus) WriteHeader(int) { w.ResponseWriter.WriteHeader(w.status) }
