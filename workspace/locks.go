package workspace

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/problem"
)

// nameLocks lets one operation at a time work on each name. Operations on
// different workspaces never wait for each other.
type nameLocks struct {
	mu     sync.Mutex
	queues map[string][]*waiter // the first of a queue has the lock
	// capturing has the names whose holder is only copying the workspace.
	capturing sync.Map
	// released, unless it is nil, is told of the end of each operation.
	released func(name string)
}

type waiter struct {
	granted chan struct{}
	cancel  context.CancelCauseFunc
}

var errGaveUp = errors.New("gave up waiting for the lock")

// lock waits for the lock of name. The context that it returns is also canceled by interrupt.
func (t *nameLocks) lock(ctx context.Context, name string) (context.Context, func(), error) {
	return t.lockUnless(ctx, name, func() bool { return false })
}

// lockUnless is lock, but gives up with errGaveUp once pointless says so.
func (t *nameLocks) lockUnless(ctx context.Context, name string, pointless func() bool) (context.Context, func(), error) {
	ctx, cancel := context.WithCancelCause(ctx)
	mine := &waiter{make(chan struct{}), cancel}
	t.mu.Lock()
	if t.queues == nil {
		t.queues = map[string][]*waiter{}
	}
	t.queues[name] = append(t.queues[name], mine)
	if len(t.queues[name]) == 1 {
		close(mine.granted)
	}
	t.mu.Unlock()

	release := sync.OnceFunc(func() {
		t.leave(name, mine)
		cancel(nil)
		if t.released != nil {
			t.released(name)
		}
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

func (t *nameLocks) leave(name string, mine *waiter) {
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
func (t *nameLocks) interrupt(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.queues[name] {
		other.cancel(problem.New(problem.Conflict, "%s is being removed", name))
	}
}

// admitSessions is for the holder of name's lock. Until done, sessions into its running guest need not queue.
func (t *nameLocks) admitSessions(name string) (done func()) {
	t.capturing.Store(name, true)
	return func() { t.capturing.Delete(name) }
}

func (t *nameLocks) admitsSessions(name string) bool {
	_, capturing := t.capturing.Load(name)
	return capturing
}

// busy reports whether an operation on name is under way.
func (t *nameLocks) busy(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queues[name]) > 0
}
