package workspace

import (
	"context"
	"fmt"

	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/pkg/api"
)

// Fork makes running copies of a workspace from one capture. The parent stays as it is.
func (m *Manager) Fork(ctx context.Context, name string, req api.ForkRequest) ([]api.Workspace, error) {
	if req.Count < 0 || req.Count > maxForks {
		return nil, problem.New(problem.Invalid, "cannot make %d forks at once", req.Count).Next("choose --count from 1 to %d", maxForks)
	}
	scratch, release, err := m.machines.Stage()
	if err != nil {
		return nil, err
	}
	defer release()
	captured := layout.Snapshot(scratch).Machine()

	// The batch is not tied to the parent's turn: the children go on if the
	// parent is removed after the capture.
	b, err := m.newBatch(ctx)
	if err != nil {
		return nil, err
	}
	defer b.end()
	err = m.with(ctx, name, func(ctx context.Context, parent *observed) error {
		child := record{Parent: name, Env: parent.record.Env, Labels: parent.record.Labels}
		child.Git = parent.record.Git
		child.Containment, child.Size = parent.record.Containment, parent.record.Size
		if err := b.addChildren(name, req, child); err != nil {
			return err
		}
		b.timers = parent.inheritedTimers()
		return m.capture(ctx, parent, captured)
	})
	if err != nil {
		return nil, err
	}
	progress.Step(ctx, "Starting the forks of %s", name)
	err = b.each(func(ctx context.Context, w *observed) error {
		if err := m.machines.Clone(ctx, captured, w.dir.Machine()); err != nil {
			return err
		}
		if err := b.launch(ctx, w); err != nil {
			return err
		}
		return b.branchOut(ctx, w, req)
	})
	if err != nil {
		return nil, err
	}
	return b.commit()
}

func (b *batch) addChildren(parent string, req api.ForkRequest, r record) (err error) {
	for n := 1; n <= max(req.Count, 1) && err == nil; n++ {
		switch {
		case req.Name == "":
			err = b.addNumbered(parent, n, r)
		case req.Count == 0:
			err = b.add(req.Name, r)
		default:
			err = b.add(fmt.Sprintf("%s-%d", req.Name, n), r)
		}
	}
	return err
}
