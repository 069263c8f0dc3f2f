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

// A job is an operation that is under way.
type job struct {
	title string
	keys  int // the count of key presses when it began

	mu       sync.Mutex
	progress api.Progress
	notices  []string
}

// An outcome is what a job leaves to tell and to do.
type outcome struct {
	text string
	// show is the row to move to, once it is there.
	show id
	ask  *dialog
}

type jobDoneMsg struct {
	job *job
	outcome
	err error
}

// start runs work aside, with a client that reports to its own job.
func (m *model) start(title string, work func(context.Context, *client.Client) (outcome, error)) tea.Cmd {
	j := &job{title: title, keys: m.keys}
	m.jobs = append(m.jobs, j)
	c := m.options.Client.WithProgress(func(p api.Progress) {
		j.mu.Lock()
		defer j.mu.Unlock()
		if p.Notice != "" {
			j.notices = append(j.notices, p.Notice)
		} else {
			j.progress = p
		}
		m.news.ring()
	})
	done := make(chan jobDoneMsg, 1)
	m.running.Go(func() {
		result := jobDoneMsg{job: j}
		result.outcome, result.err = work(m.ctx, c)
		done <- result
	})
	return func() tea.Msg { return <-done }
}

func (j *job) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch p := j.progress; {
	case p.Step == "":
		return j.title + "…"
	case p.Total > 0:
		return fmt.Sprintf("%s: %s, %d%%", j.title, p.Step, 100*p.Done/p.Total)
	default:
		return j.title + ": " + p.Step + "…"
	}
}

func (m *model) finish(done jobDoneMsg) {
	m.jobs = slices.DeleteFunc(m.jobs, func(j *job) bool { return j == done.job })
	for _, notice := range done.job.notices {
		m.say(yellow, notice)
	}
	switch {
	case done.err != nil:
		m.say(red, done.job.title+": "+explain(done.err))
	case done.ask != nil:
		m.dialogs = append(m.dialogs, done.ask)
	default:
		m.say(green, done.text)
		// The selection stays put for a user who has gone on to something else.
		if m.keys == done.job.keys {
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
