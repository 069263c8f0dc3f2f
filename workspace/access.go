package workspace

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"sbx/internal/layout"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
	"sbx/sshgw"
)

// SSH gets a session that speaks SSH. The caller closes it.
func (m *Manager) SSH(ctx context.Context, name string, remote sshgw.Remote) (*supervisor.Session, error) {
	return m.connect(ctx, name, func(ctx context.Context, dir layout.Workspace) (*supervisor.Session, error) {
		return supervisor.SSH(ctx, dir, remote)
	})
}

// Dial gets a session that is joined to a port of the guest. The caller closes it.
func (m *Manager) Dial(ctx context.Context, name string, port uint16) (*supervisor.Session, error) {
	return m.connect(ctx, name, func(ctx context.Context, dir layout.Workspace) (*supervisor.Session, error) {
		return supervisor.Dial(ctx, dir, port)
	})
}

// Ports lists what listens in a workspace, by port. It neither wakes it nor keeps it awake.
func (m *Manager) Ports(ctx context.Context, name string) ([]api.Listener, error) {
	w, err := m.observe(name)
	if err == nil {
		err = w.usable()
	}
	if err != nil {
		return nil, err
	}
	ports, err := supervisor.Ports(ctx, w.dir)
	if errors.Is(err, supervisor.ErrGone) {
		progress.Notice(ctx, "%s is not running, so nothing listens in it; `sbx start %[1]s` wakes it", name)
		err = nil
	}
	list := []api.Listener{}
	for _, p := range ports {
		list = append(list, api.Listener{Port: int(p.Port), Address: p.Address.String(), PID: p.PID, Process: p.Process})
	}
	slices.SortFunc(list, func(a, b api.Listener) int { return cmp.Or(a.Port-b.Port, cmp.Compare(a.Address, b.Address)) })
	return list, err
}
