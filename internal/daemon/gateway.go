package daemon

import (
	"context"
	"net/http"

	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
)

// gateway is the ways into workspaces that the daemon listens for itself.
type gateway struct {
	home layout.Home
}

func (d *daemon) openGateway(home layout.Home) (shut func()) {
	d.gateway = &gateway{home: home}
	return func() {}
}

func (d *daemon) gatewayRoutes(mux *http.ServeMux) {
	for pattern, handle := range map[string]http.HandlerFunc{
		"POST /v1/workspaces/{name}/ssh":  d.ssh,
		"POST /v1/workspaces/{name}/dial": d.dial,
		"GET /v1/workspaces/{name}/ports": named(d, d.workspaces.Ports),
	} {
		mux.Handle(pattern, d.counted(handle))
	}
}

func (d *daemon) ssh(w http.ResponseWriter, r *http.Request) {
	if err := decode(w, r, new(none)); err != nil {
		fail(w, err)
		return
	}
	d.handOver(w, r, func(ctx context.Context) (*supervisor.Session, error) {
		return d.workspaces.SSH(ctx, r.PathValue("name"), supervisor.Remote{})
	})
}

func (d *daemon) dial(w http.ResponseWriter, r *http.Request) {
	var req api.PortRequest
	if err := decode(w, r, &req); err != nil {
		fail(w, err)
		return
	}
	d.handOver(w, r, func(ctx context.Context) (*supervisor.Session, error) {
		port, err := checkPort(req)
		if err != nil {
			return nil, err
		}
		return d.workspaces.Dial(ctx, r.PathValue("name"), port)
	})
}

func checkPort(req api.PortRequest) (uint16, error) {
	if req.Port < 1 || req.Port > 65535 {
		return 0, problem.New(problem.Invalid, "%d is not a port", req.Port).Next("give a number from 1 to 65535")
	}
	return uint16(req.Port), nil
}
