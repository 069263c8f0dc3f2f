package daemon

import (
	"context"
	"net/http"

	"sbx/pkg/api"
)

func (d *daemon) templateRoutes(mux *http.ServeMux) {
	m := d.workspaces
	mux.Handle("GET /v1/templates", d.counted(get(d, func() ([]api.Template, error) { return m.Templates(), nil })))
	mux.Handle("POST /v1/templates", d.counted(operation(d, func(ctx context.Context, _ string, req api.BuildRequest) (api.Template, error) {
		return m.BuildTemplate(ctx, req)
	})))
	mux.Handle("DELETE /v1/templates/{name...}", d.counted(named(d, func(_ context.Context, name string) (none, error) {
		return none{}, m.RemoveTemplate(name)
	})))
}
