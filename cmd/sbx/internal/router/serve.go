package router

import (
	"context"
	"io"
	"net/http"
	"path"
	"strings"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/measure"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
)

// A call is a request that has been admitted.
type call struct {
	*http.Request
	w  http.ResponseWriter
	op openapi.Operation
	// who is what nodes are told. The first token is an ordinary one to them, since their files and ports are not for it.
	who  principal.Principal
	name string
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
			}
			if err == nil {
				err = permit(op, c.who, b.admin)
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

// permit is the daemon's check of a route. It comes here too, since the router answers some itself and acts as the owner for others.
func permit(op openapi.Operation, who principal.Principal, admin bool) error {
	if admin {
		who.Token = ""
	}
	err := op.Access.Check(who)
	if err != nil && who.Tenant == "" && op.Access&principal.OwnerOnly != 0 {
		return problem.From(err).Next("use the cluster's first token, which is in the chart's Secret")
	}
	return err
}

// measured also counts the calls under way, which a router that is stopping waits for.
func (r *Router) measured(route string, serve http.HandlerFunc) http.HandlerFunc {
	return measure.Requests(r.metrics, "sbx_router", route, func(w http.ResponseWriter, req *http.Request) {
		r.calls.Add(1)
		defer r.calls.Add(-1)
		serve(w, req)
	})
}
