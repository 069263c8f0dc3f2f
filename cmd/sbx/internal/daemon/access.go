package daemon

import (
	"context"
	"net"
	"strconv"
	"time"

	"sbx/cmd/sbx/internal/daemon/preview"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/audit"
	"sbx/pkg/api"
	"sbx/sshgw"
	"sbx/workspace"
)

func (d *daemon) openSSH(c *call, _ none) (*workspace.Session, error) {
	var remote sshgw.Remote
	c.readRelayed(&remote)
	return d.workspaces.SSH(c.ctx, c.name, remote)
}

// readRelayed believes only the owner, as whom the operator's daemon and routers open sessions for others.
func (c *call) readRelayed(note any) {
	if principal.Of(c.ctx).Token == "" {
		caller.ReadRelayed(c.Header, note)
	}
}

func (d *daemon) openDial(c *call, req api.PortRequest) (*workspace.Session, error) {
	port, err := CheckPort(req)
	if err != nil {
		return nil, err
	}
	use := forwardUse{c.name, port, "forward"}
	c.readRelayed(&use.how)
	return d.openPort(c.ctx, use)
}

// CheckPort is exported for routers.
func CheckPort(req api.PortRequest) (uint16, error) {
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
func (d *daemon) openPort(ctx context.Context, use forwardUse) (*workspace.Session, error) {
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

// preview gives a token with a scope none on the loopback, since that would outlast it.
func (d *daemon) preview(c *call, req api.PortRequest) (api.Preview, error) {
	port, err := CheckPort(req)
	if err != nil {
		return api.Preview{}, err
	}
	if who := principal.Of(c.ctx); who.Token != "" && who.Scope != (api.Scope{}) {
		return d.gateway.public.Address(c.ctx, c.Request, who, c.name, port)
	}
	return d.gateway.previews.Address(c.name, port)
}

func (d *daemon) identify(name string) (string, error) {
	w, err := d.workspaces.Get(name)
	return w.CreatedAt.Format(time.RFC3339Nano), err
}

func (d *daemon) dialPreview(ctx context.Context, name string, port uint16) (net.Conn, error) {
	conn, err := takeSession(d.openPort(ctx, forwardUse{name, port, preview.Use}))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err = sessionproto.Dialed(conn); err == nil {
		return conn, nil
	}
	conn.Close()
	return nil, sessionproto.Problem(err)
}
