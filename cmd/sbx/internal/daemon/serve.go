package daemon

import (
	"context"
	"net"
	"net/http"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// A principal is who makes a request.
type principal struct {
	// token is empty for the owner, on the Unix socket.
	token string
}

type principalKey struct{}

func principalOf(ctx context.Context) principal {
	p, _ := ctx.Value(principalKey{}).(principal)
	return p
}

// handler serves the routes. With guarded, as over TCP, a request needs a token.
func (d *daemon) handler(guarded bool) http.Handler {
	mux, allowed := http.NewServeMux(), map[string][]string{}
	for _, h := range d.routes() {
		method, path, _ := strings.Cut(h.Pattern, " ")
		allowed[path] = append(allowed[path], method)
		if h.options&watches == 0 {
			h.serve = d.counted(h.serve)
		}
		mux.Handle(h.Pattern, d.measured(h.ID, d.admit(h, guarded)))
	}
	for path, methods := range allowed {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Allow", strings.Join(methods, ", "))
			respond(w, http.StatusMethodNotAllowed, Failure{*noRoute(r)})
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fail(w, noRoute(r)) })
	return caller.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The mux would redirect these, to some other route.
		if escaped := r.URL.EscapedPath(); path.Clean(escaped) != escaped {
			fail(w, noRoute(r))
			return
		}
		mux.ServeHTTP(w, r)
	}))
}

func noRoute(r *http.Request) *api.Error {
	return sessionproto.Error(problem.New(problem.NotFound, "the daemon has no route %.20s %.200q", r.Method, r.URL.Path).
		Next("/v1/openapi.json lists the routes; if you have just upgraded sbx, run `sbx daemon stop` and try again"))
}

func (d *daemon) admit(h handler, guarded bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		if h.options&creates == 0 {
			r.Header.Del(sessionproto.KeyHeader) // only a route that creates is ever replayed
		}
		var who principal
		if guarded && h.options&public == 0 {
			name, valid, err := d.tokens.Check(bearer(r))
			if err == nil && h.options&ownerOnly != 0 {
				err = forbidden("use this route")
			}
			if err != nil {
				w.Header().Set("Connection", "close") // or the server would wait for a stranger's body
				fail(w, err)
				return
			}
			who.token = name
			conn := r.Context().Value(connKey{}).(net.Conn)
			defer context.AfterFunc(valid, func() {
				cancel(problem.New(problem.Unauthorized, "the token was removed or has expired"))
				conn.Close()
			})()
		}
		if err := checkQuery(r, h.Parameters); err != nil {
			fail(w, err)
			return
		}
		h.serve(w, r.WithContext(context.WithValue(ctx, principalKey{}, who)))
	}
}

type connKey struct{}

func bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func forbidden(what string) error {
	return problem.New(problem.Forbidden, "a token may not %s", what).Next("do it on the host, or through SBX_HOST=ssh://USER@HOST")
}

// create keeps a token to workspaces: the host's files, ports and commands are its owner's alone.
func (d *daemon) create(ctx context.Context, _ string, req api.CreateRequest) (api.Workspace, error) {
	if principalOf(ctx).token != "" {
		onHost := func(r api.Repository) bool { return gitsync.IsOnHost(r.Repo) }
		switch {
		case onHost(api.Repository{Repo: req.Repo}) || slices.ContainsFunc(req.Git.More, onHost) || filepath.IsAbs(req.Image) ||
			slices.ContainsFunc(req.Compose.Files, filepath.IsAbs):
			return api.Workspace{}, forbidden("name a path on the host")
		case req.Trust || len(req.Egress.HostPorts) > 0:
			return api.Workspace{}, forbidden("trust a repository or open a port of the host")
		}
	}
	return d.workspaces.Create(ctx, req)
}

func (d *daemon) build(ctx context.Context, _ string, req api.BuildRequest) (api.Template, error) {
	if principalOf(ctx).token != "" && req.Context != "" {
		return api.Template{}, forbidden("name a path on the host")
	}
	return d.workspaces.BuildTemplate(ctx, req)
}

func (d *daemon) changeEgress(ctx context.Context, name string, change api.EgressChange) (api.EgressReport, error) {
	if principalOf(ctx).token != "" && len(change.HostPorts) > 0 {
		return api.EgressReport{}, forbidden("open a port of the host")
	}
	return d.workspaces.ChangeEgress(ctx, name, change)
}
