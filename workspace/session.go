package workspace

import (
	"context"
	"errors"

	"sbx/internal/layout"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
)

// Exec gets a session that will run the command. The caller closes it.
func (m *Manager) Exec(ctx context.Context, name string, req api.ExecRequest) (*supervisor.Session, error) {
	if err := CheckExec(req); err != nil {
		return nil, err
	}
	return m.connect(ctx, name, func(ctx context.Context, dir layout.Workspace) (*supervisor.Session, error) {
		return supervisor.Exec(ctx, dir, req)
	})
}

// connect opens a session, waking the workspace if need be. Callers queue for
// its turn, so many at once cause one wake.
func (m *Manager) connect(ctx context.Context, name string, open func(context.Context, layout.Workspace) (*supervisor.Session, error)) (session *supervisor.Session, err error) {
	err = m.with(ctx, name, func(ctx context.Context, w *observed) error {
		// On a slow host, a very short idle limit can run out between the wake and the session.
		for wakes := 0; ; wakes++ {
			if session, err = open(ctx, w.dir); !errors.Is(err, supervisor.ErrGone) || wakes == 3 {
				return err
			}
			if err := m.wake(ctx, w); err != nil {
				return err
			}
		}
	})
	return session, err
}
