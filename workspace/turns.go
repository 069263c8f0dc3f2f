package workspace

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sbx/internal/problem"
)

// turns lets one operation at a time work on each name. Operations on
// different workspaces never wait for each other.
type turns struct {
	mu     sync.Mutex
	queues map[string][]*ticket // the first of a queue has the turn
}

type ticket struct {
	granted chan struct{}
	cancel  context.CancelCauseFunc
}

var errGaveUp = errors.New("gave up waiting for the turn")

// take waits for the turn of name. The context that it returns is also canceled by interrupt.
func (t *turns) take(ctx context.Context, name string) (context.Context, func(), error) {
	return t.takeUnless(ctx, name, func() bool { return false })
}

// takeUnless is take, but gives up with errGaveUp once pointless says so.
func (t *turns) takeUnless(ctx context.Context, name string, pointless func() bool) (context.Context, func(), error) {
	ctx, cancel := context.WithCancelCause(ctx)
	mine := &ticket{make(chan struct{}), cancel}
	t.mu.Lock()
	if t.queues == nil {
		t.queues = map[string][]*ticket{}
	}
	t.queues[name] = append(t.queues[name], mine)
	if len(t.queues[name]) == 1 {
		close(mine.granted)
	}
	t.mu.Unlock()

	release := sync.OnceFunc(func() {
		t.leave(name, mine)
		cancel(nil)
	})
	for ctx.Err() == nil {
		select {
		case <-mine.granted:
			return ctx, release, nil
		case <-ctx.Done():
		case <-time.After(50 * time.Millisecond):
			if pointless() {
				cancel(errGaveUp)
			}
		}
	}
	release()
	return nil, nil, context.Cause(ctx)
}

func (t *turns) leave(name string, mine *ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := slices.Index(t.queues[name], mine)
	queue := slices.Delete(t.queues[name], at, at+1)
	if len(queue) == 0 {
		delete(t.queues, name)
		return
	}
	t.queues[name] = queue
	if at == 0 {
		close(queue[0].granted)
	}
}

// interrupt cancels every operation on name, so that a removal need not wait for one that hangs.
func (t *turns) interrupt(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.queues[name] {
		other.cancel(problem.New(problem.Conflict, "%s is being removed", name))
	}
}

// with runs an operation on a usable workspace, in its turn.
func (m *Manager) with(ctx context.Context, name string, operate func(context.Context, *observed) error) error {
	ctx, release, err := m.turns.take(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	w, err := m.observe(name)
	if err != nil {
		return err
	}
	if err := w.usable(); err != nil {
		return err
	}
	m.login(ctx, w)
	return explain(ctx, operate(ctx, w))
}

// explain gives the reason for a cancellation in place of what it broke.
func explain(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
