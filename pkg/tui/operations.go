package tui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	tea "charm.land/bubbletea/v2"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// An operation is one that is under way.
type operation struct {
	title string
	keys  int // the count of key presses when it began

	mu       sync.Mutex
	progress api.Progress
	notices  []string
}

// An outcome is what an operation leaves to tell and to do.
type outcome struct {
	text string
	// show is the row to move to, once it is there.
	show     id
	ask      *dialog
	printout *printout
}

type operationDoneMsg struct {
	operation *operation
	outcome
	err error
}

// start runs work aside, with a client that reports to its own operation.
func (m *model) start(title string, work func(context.Context, *client.Client) (outcome, error)) tea.Cmd {
	op := &operation{title: title, keys: m.keys}
	m.operations = append(m.operations, op)
	c := m.options.Client.WithProgress(func(p api.Progress) {
		op.mu.Lock()
		defer op.mu.Unlock()
		if p.Notice != "" {
			op.notices = append(op.notices, p.Notice)
		} else {
			op.progress = p
		}
		m.news.ring()
	})
	done := make(chan operationDoneMsg, 1)
	m.running.Go(func() {
		result := operationDoneMsg{operation: op}
		result.outcome, result.err = work(m.ctx, c)
		done <- result
	})
	return func() tea.Msg { return <-done }
}

func (op *operation) String() string {
	op.mu.Lock()
	defer op.mu.Unlock()
	switch p := op.progress; {
	case p.Step == "":
		return op.title + "…"
	case p.Total > 0:
		return fmt.Sprintf("%s: %s, %d%%", op.title, p.Step, 100*p.Done/p.Total)
	default:
		return op.title + ": " + p.Step + "…"
	}
}

func (m *model) finish(done operationDoneMsg) {
	m.operations = slices.DeleteFunc(m.operations, func(op *operation) bool { return op == done.operation })
	for _, notice := range done.operation.notices {
		m.say(yellow, notice)
	}
	switch {
	case done.err != nil:
		m.say(red, done.operation.title+": "+explain(done.err))
	case done.ask != nil:
		m.dialogs = append(m.dialogs, done.ask)
	case done.printout != nil:
		if m.screen == insideScreen || m.screen == printoutScreen {
			m.screen, m.printout, m.logBack = printoutScreen, done.printout, 0
		}
	default:
		m.say(green, done.text)
		// The selection stays put for a user who has gone on to something else.
		if m.keys == done.operation.keys {
			m.awaited = done.show
			m.place()
		}
	}
}

// explain gives the cause, and the next step on a line of its own.
func explain(err error) string {
	hint := problem.From(err).Hint
	if remote, ok := errors.AsType[*api.Error](err); ok {
		hint = remote.Hint
	}
	if hint == "" {
		return err.Error()
	}
	return err.Error() + "\nnext: " + hint
}
