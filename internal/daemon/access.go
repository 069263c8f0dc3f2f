package daemon

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"sbx/internal/audit"
	"sbx/internal/filecopy"
	"sbx/internal/problem"
	"sbx/internal/supervisor"
	"sbx/internal/wire"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// upgrading serves a route whose connection becomes a session.
func upgrading[Request any](d *daemon, open func(ctx context.Context, name string, req Request) (*supervisor.Session, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var req Request
		if err := decode(w, r, &req); err != nil {
			fail(w, err)
			return
		}
		d.handOver(w, r, func(ctx context.Context) (*supervisor.Session, error) { return open(ctx, r.PathValue("name"), req) })
	}
}

func (d *daemon) openSSH(ctx context.Context, name string, _ none) (*supervisor.Session, error) {
	return d.workspaces.SSH(ctx, name, sshgw.Remote{})
}

func (d *daemon) openCopy(ctx context.Context, name string, req api.CopyRequest) (*supervisor.Session, error) {
	session, err := d.workspaces.Exec(ctx, name, api.ExecRequest{Argv: filecopy.Command(req), User: req.User})
	if err == nil {
		e := api.AuditEvent{Kind: api.AuditTransfer, User: req.User, Path: string(req.Path), Detail: "cp download"}
		if req.Upload {
			e.Detail = "cp upload of " + string(req.Base)
		}
		audit.Of(d.gateway.home, name).Record(e)
	}
	return session, err
}

func (d *daemon) openDial(ctx context.Context, name string, req api.PortRequest) (*supervisor.Session, error) {
	port, err := checkPort(req)
	if err != nil {
		return nil, err
	}
	return d.openPort(ctx, forwardUse{name, port, "forward"})
}

func checkPort(req api.PortRequest) (uint16, error) {
	if req.Port < 1 || req.Port > 65535 {
		return 0, problem.New(problem.Invalid, "%d is not a port", req.Port).Next("give a number from 1 to 65535")
	}
	return uint16(req.Port), nil
}

type forwardUse struct {
	workspace string
	port      uint16
	how       string
}

// openPort records a port about once a minute, as one web page can take hundreds of connections.
func (d *daemon) openPort(ctx context.Context, use forwardUse) (*supervisor.Session, error) {
	session, err := d.workspaces.Dial(ctx, use.workspace, use.port)
	if err != nil {
		return nil, err
	}
	g := d.gateway
	g.mu.Lock()
	if time.Since(g.recordedSince) > time.Minute {
		g.recorded, g.recordedSince = map[forwardUse]bool{}, time.Now()
	}
	fresh := !g.recorded[use]
	g.recorded[use] = true
	g.mu.Unlock()
	if fresh {
		audit.Of(g.home, use.workspace).Record(api.AuditEvent{Kind: api.AuditForward, Target: "localhost:" + strconv.Itoa(int(use.port)), Detail: use.how})
	}
	return session, nil
}

func (d *daemon) preview(_ context.Context, name string, req api.PortRequest) (api.Preview, error) {
	port, err := checkPort(req)
	if err != nil {
		return api.Preview{}, err
	}
	return d.gateway.previews.Address(name, port)
}

func (d *daemon) identify(name string) (string, error) {
	w, err := d.workspaces.Get(name)
	return w.CreatedAt.Format(time.RFC3339Nano), err
}

func (d *daemon) dialPreview(ctx context.Context, name string, port uint16) (net.Conn, error) {
	conn, err := takeSession(d.openPort(ctx, forwardUse{name, port, "preview"}))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err = wire.Dialed(conn); err == nil {
		return conn, nil
	}
	conn.Close()
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		err = problem.New(problem.Code(refusal.Code), "%s", refusal.Message).Next("%s", refusal.Hint)
	}
	return nil, err
}
