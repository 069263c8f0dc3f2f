package tui

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// ownFailure is the exit code of a shell that sbx could not open or keep open.
const ownFailure = 125

// act does what a key stands for to the selected row.
func (m *model) act(key string, r row) tea.Cmd {
	if r.isSnapshot {
		switch key {
		case "enter", "f":
			m.askCreateFrom(r.name)
		case "d":
			m.askRemoveSnapshot(r.name)
		}
		return nil
	}
	switch key {
	case "enter":
		return m.giveTerminal(m.options.Shell(r.name))
	case "a":
		return m.attachTo(r.name)
	case "w":
		m.openInside(r.name)
	case "f":
		m.askFork(r.name)
	case "s":
		m.askSnapshot(r.name)
	case "p":
		return m.power("Pausing", r.name, (*client.Client).Pause)
	case "H":
		return m.power("Holding", r.name, (*client.Client).Hold)
	case "r":
		return m.power("Resuming", r.name, (*client.Client).Start)
	case "e":
		if r.workspace.ExpiresAt != nil {
			return m.setTimers(r.name, api.TimersRequest{ExtendMS: time.Hour.Milliseconds()})
		}
		m.say(yellow, r.name+" has no TTL to extend; t sets one")
	case "t":
		m.askTimers(r.name)
	case "d":
		m.askRemove(r.name)
	}
	return nil
}

type shellDoneMsg struct{ failure string }

func (m *model) giveTerminal(cmd *exec.Cmd) tea.Cmd {
	m.unfollow() // nobody is watching meanwhile
	// What the guest prints is all on stdout. sbx's last words would be hidden by the table.
	var said strings.Builder
	cmd.Stderr = io.MultiWriter(os.Stderr, &said)
	return tea.ExecProcess(cmd, func(err error) tea.Msg {
		if exit, ran := errors.AsType[*exec.ExitError](err); ran && exit.ExitCode() == ownFailure {
			// The failure is the last thing that sbx said.
			text := said.String()
			return shellDoneMsg{strings.TrimSpace(text[strings.LastIndex(text, "\nsbx: ")+1:])}
		} else if !ran && err != nil {
			return shellDoneMsg{err.Error()}
		}
		return shellDoneMsg{}
	})
}

func (m *model) power(doing, name string, change func(*client.Client, context.Context, string) (api.Workspace, error)) tea.Cmd {
	return m.start(doing+" "+name, func(ctx context.Context, c *client.Client) (outcome, error) {
		w, err := change(c, ctx, name)
		return outcome{text: name + " is " + workspaceRow(&w).state()}, err
	})
}

func (m *model) askForm(title string, fields []*field, accept func([]string) (tea.Cmd, error)) {
	m.dialogs = append(m.dialogs, &dialog{title: title, fields: fields, accept: accept})
}

func question(title, yes, verb string, do func() tea.Cmd) *dialog {
	return &dialog{title: title, yes: yes, verb: verb, accept: func([]string) (tea.Cmd, error) { return do(), nil }}
}

func (m *model) askCreate() {
	m.askForm("Create a workspace", []*field{
		{label: "name", hint: "after the repository"},
		{label: "repo", hint: "none, or a URL or a path"},
		{label: "ref", hint: "its default branch"},
	}, func(v []string) (tea.Cmd, error) { return m.create(v[0], v[1], v[2], "") })
}

func (m *model) askCreateFrom(snapshot string) {
	m.askForm("Create a workspace from "+snapshot, []*field{{label: "name", hint: "after the snapshot"}},
		func(v []string) (tea.Cmd, error) { return m.create(v[0], "", "", snapshot) })
}

func (m *model) create(name, repo, ref, snapshot string) (tea.Cmd, error) {
	req, err := m.options.Request(repo, ref, snapshot)
	if err != nil {
		return nil, err
	}
	req.Name = name
	return m.start(strings.TrimSpace("Creating "+name), func(ctx context.Context, c *client.Client) (outcome, error) {
		w, err := c.Create(ctx, req)
		return outcome{text: "Created " + w.Name, show: id{name: w.Name}}, err
	}), nil
}

func (m *model) askFork(name string) {
	m.askForm("Fork "+name, []*field{{label: "name", hint: name + " with the next free number"}}, func(v []string) (tea.Cmd, error) {
		return m.start("Forking "+name, func(ctx context.Context, c *client.Client) (outcome, error) {
			children, err := c.Fork(ctx, name, api.ForkRequest{Name: v[0]})
			if err != nil {
				return outcome{}, err
			}
			return outcome{text: "Forked " + name + " as " + children[0].Name, show: id{name: children[0].Name}}, nil
		}), nil
	})
}

func (m *model) askSnapshot(name string) {
	m.askForm("Snapshot "+name, []*field{{label: "name", hint: name + " with the time"}}, func(v []string) (tea.Cmd, error) {
		return m.start("Taking a snapshot of "+name, func(ctx context.Context, c *client.Client) (outcome, error) {
			s, err := c.Snapshot(ctx, name, api.SnapshotRequest{Name: v[0]})
			return outcome{text: "Kept " + name + " as " + s.Name}, err
		}), nil
	})
}

func (m *model) askTimers(name string) {
	m.askForm("Timers of "+name+"; what is left empty stays", []*field{
		{label: "ttl", hint: "8h from now, +30m more, or off"},
		{label: "on expire", hint: "pause, stop or delete"},
		{label: "idle", hint: "30m, or off"},
	}, func(v []string) (tea.Cmd, error) {
		req, err := parseTimers(v[0], v[1], v[2])
		if err != nil {
			return nil, err
		}
		return m.setTimers(name, req), nil
	})
}

func parseTimers(ttl, onExpire, idle string) (req api.TimersRequest, err error) {
	parse := func(label, text string) *int64 {
		if text == "" {
			return nil
		}
		d, parseErr := units.ParseDuration(strings.TrimPrefix(text, "+"))
		if parseErr != nil {
			err = fmt.Errorf("%s: %w", label, parseErr)
		}
		// Rounded up, so that a tiny duration is not taken for off.
		return new((d + time.Millisecond - 1).Milliseconds())
	}
	req.Timers = api.Timers{IdleMS: parse("idle", idle), TTLMS: parse("ttl", ttl), OnExpire: strings.ToLower(onExpire)}
	if strings.HasPrefix(ttl, "+") {
		req.ExtendMS, req.TTLMS = *req.TTLMS, nil
	}
	return req, err
}

func (m *model) setTimers(name string, req api.TimersRequest) tea.Cmd {
	return m.start("Setting the timers of "+name, func(ctx context.Context, c *client.Client) (outcome, error) {
		w, err := c.SetTimers(ctx, name, req)
		return outcome{text: name + ": " + describeTimers(&w, time.Now())}, err
	})
}

func (m *model) askRemove(name string) {
	m.dialogs = append(m.dialogs, question("Remove "+name+" and all its files? Its forks and snapshots stay.", "y", "remove",
		func() tea.Cmd { return m.remove(name, false) }))
}

func (m *model) remove(name string, force bool) tea.Cmd {
	return m.start("Removing "+name, func(ctx context.Context, c *client.Client) (outcome, error) {
		err := c.Remove(ctx, name, api.RemoveRequest{Force: force})
		if refusal, ok := errors.AsType[*api.Error](err); ok && !force && refusal.Code == string(problem.Conflict) && strings.Contains(refusal.Hint, "--force") {
			// It comes unasked, so it takes another key than the y that may be pressed twice.
			return outcome{ask: question(refusal.Message+"\nRemove "+name+" all the same, and lose that?", "F", "force the removal",
				func() tea.Cmd { return m.remove(name, true) })}, nil
		}
		return outcome{text: "Removed " + name}, err
	})
}

func (m *model) askRemoveSnapshot(name string) {
	m.dialogs = append(m.dialogs, question("Remove the snapshot "+name+"? What was made from it stays.", "y", "remove", func() tea.Cmd {
		return m.start("Removing "+name, func(ctx context.Context, c *client.Client) (outcome, error) {
			return outcome{text: "Removed " + name}, c.RemoveSnapshot(ctx, name)
		})
	}))
}

func (m *model) quit() tea.Cmd {
	if len(m.operations) == 0 {
		return tea.Quit
	}
	m.dialogs = append(m.dialogs, question("Quit, and cancel what is under way?", "y", "quit", func() tea.Cmd { return tea.Quit }))
	return nil
}
