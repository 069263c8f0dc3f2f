package workspace

import (
	"context"
	"errors"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/sshgw"
	"sbx/workspace/internal/supervisorapi"
)

// Exec gets a session that will run the command. The caller closes it.
func (p *power) Exec(ctx context.Context, name string, req api.ExecRequest) (*Session, error) {
	if err := CheckExec(req); err != nil {
		return nil, err
	}
	if req.Service != "" {
		if err := p.checkServices(name, req.Service); err != nil {
			return nil, err
		}
	}
	return p.connect(ctx, name, func(ctx context.Context, dir layout.Workspace) (*Session, error) {
		return supervisorapi.Exec(ctx, dir, req)
	})
}

// connect opens a session, waking the workspace if need be. Callers queue for
// its lock, so many at once cause one wake.
func (p *power) connect(ctx context.Context, name string, open func(context.Context, layout.Workspace) (*Session, error)) (session *Session, err error) {
	if p.locks.admitsSessions(name) {
		if w, err := p.observe(name); err == nil && w.state == api.Running {
			p.login(ctx, w)
			if session, err := open(ctx, w.dir); !errors.Is(err, supervisorapi.ErrGone) {
				return session, err
			}
		}
	}
	err = p.withLock(ctx, name, func(ctx context.Context, w *workspace) error {
		// On a slow host, a very short idle limit can run out between the wake and the session.
		for wakes := 0; ; wakes++ {
			if session, err = open(ctx, w.dir); !errors.Is(err, supervisorapi.ErrGone) || wakes == 3 {
				return err
			}
			if err := p.wake(ctx, w); err != nil {
				return err
			}
		}
	})
	return session, err
}

// SSH gets a session that speaks SSH. The caller closes it.
func (p *power) SSH(ctx context.Context, name string, remote sshgw.Remote) (*Session, error) {
	return p.connect(ctx, name, func(ctx context.Context, dir layout.Workspace) (*Session, error) {
		return supervisorapi.SSH(ctx, dir, remote)
	})
}

// Dial gets a session that is joined to a port of the guest. The caller closes it.
func (p *power) Dial(ctx context.Context, name string, port uint16) (*Session, error) {
	return p.connect(ctx, name, func(ctx context.Context, dir layout.Workspace) (*Session, error) {
		return supervisorapi.Dial(ctx, dir, port)
	})
}
