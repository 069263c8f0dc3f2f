package workspace

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// Ports lists what listens in a workspace, by port. It neither wakes it nor keeps it awake.
func (l *listing) Ports(ctx context.Context, name string) ([]api.Listener, error) {
	w, err := l.observe(name)
	if err == nil {
		err = w.usable()
	}
	if err != nil {
		return nil, err
	}
	list, err := listenersIn(ctx, w.dir)
	if errors.Is(err, supervisorapi.ErrGone) {
		progress.Notice(ctx, "%s is not running, so nothing listens in it; `sbx start %[1]s` wakes it", name)
		err = nil
	}
	return list, err
}

func listenersIn(ctx context.Context, dir layout.Workspace) ([]api.Listener, error) {
	ports, err := supervisorapi.Ports(ctx, dir)
	list := []api.Listener{}
	for _, p := range ports {
		list = append(list, api.Listener{Port: int(p.Port), Address: p.Address.String(), PID: p.PID, Process: p.Process})
	}
	slices.SortFunc(list, func(a, b api.Listener) int { return cmp.Or(a.Port-b.Port, cmp.Compare(a.Address, b.Address)) })
	return list, err
}
