package daemon

import (
	"context"
	"net/http"

	"sbx/internal/problem"
	"sbx/pkg/api"
)

// none is the request or the result of a call that has none.
type none struct{}

func (d *daemon) routes() http.Handler {
	m := d.workspaces
	mux := http.NewServeMux()
	for pattern, handle := range map[string]http.HandlerFunc{
		"GET /v1/workspaces": get(d, m.List),
		"POST /v1/workspaces": operation(d, func(ctx context.Context, _ string, req api.CreateRequest) (api.Workspace, error) {
			return m.Create(ctx, req)
		}),
		"GET /v1/workspaces/{name}": named(d, func(_ context.Context, name string) (api.Workspace, error) { return m.Get(name) }),
		"DELETE /v1/workspaces/{name}": operation(d, func(ctx context.Context, name string, req api.RemoveRequest) (none, error) {
			return none{}, m.Remove(ctx, name, req)
		}),
		"POST /v1/workspaces/{name}/start":     named(d, m.Start),
		"POST /v1/workspaces/{name}/pause":     named(d, m.Pause),
		"POST /v1/workspaces/{name}/hold":      named(d, m.Hold),
		"POST /v1/workspaces/{name}/timers":    operation(d, m.SetTimers),
		"POST /v1/workspaces/{name}/keep":      named(d, m.Keep),
		"POST /v1/workspaces/{name}/stop":      named(d, m.Stop),
		"POST /v1/workspaces/{name}/forks":     operation(d, m.Fork),
		"POST /v1/workspaces/{name}/snapshots": operation(d, m.Snapshot),
		"POST /v1/workspaces/{name}/restore":   operation(d, m.Restore),
		"POST /v1/workspaces/{name}/exec":      d.exec,

		"GET /v1/workspaces/{name}/git": named(d, m.GitStatus),

		"GET /v1/snapshots": get(d, m.Snapshots().List),
		"DELETE /v1/snapshots/{name}": named(d, func(_ context.Context, name string) (none, error) {
			return none{}, m.Snapshots().Remove(name)
		}),

		"GET /v1/usage":  get(d, m.Usage),
		"POST /v1/prune": named(d, func(ctx context.Context, _ string) (api.Pruned, error) { return m.Prune(ctx) }),
	} {
		mux.Handle(pattern, d.counted(handle))
	}
	d.containmentRoutes(mux)
	d.gatewayRoutes(mux)
	d.templateRoutes(mux)
	// These neither hold an upgrade back nor set one off.
	mux.HandleFunc("GET /v1/workspaces/{name}/logs", d.logs)
	mux.HandleFunc("POST /v1/leases/{name}", d.lease)
	mux.HandleFunc("GET /v1/events", d.events)
	mux.Handle("GET /v1/daemon", get(d, func() (api.Daemon, error) { return d.info, nil }))
	mux.Handle("POST /v1/daemon/stop", get(d, func() (api.Daemon, error) {
		d.quit()
		return d.info, nil
	}))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fail(w, problem.New(problem.NotFound, "the daemon has no route %s %q", r.Method, r.URL.Path).
			Next("if it is an older sbx, run `sbx daemon stop` and try again"))
	})
	return mux
}

func get[Result any](d *daemon, do func() (Result, error)) http.HandlerFunc {
	return named(d, func(context.Context, string) (Result, error) { return do() })
}

func named[Result any](d *daemon, do func(context.Context, string) (Result, error)) http.HandlerFunc {
	return operation(d, func(ctx context.Context, name string, _ none) (Result, error) { return do(ctx, name) })
}
