package daemon

import (
	"net/http"
	"path"
	"strings"

	"sbx/cmd/sbx/internal/measure"
	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// handler serves the routes. With guarded, as over TCP, a request needs a token.
func (d *daemon) handler(guarded bool) http.Handler {
	mux, allowed := http.NewServeMux(), map[string][]string{}
	for _, h := range d.routes() {
		method, path, _ := strings.Cut(h.Pattern, " ")
		allowed[path] = append(allowed[path], method)
		if h.options&watches == 0 {
			h.serve = d.counted(h.serve)
		}
		mux.Handle(h.Pattern, measure.Requests(d.metrics, "sbx", h.ID, d.admit(h, guarded)))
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
