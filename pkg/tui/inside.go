package tui

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"sbx/internal/base/names"
	"sbx/internal/base/termstate"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// firstSession is the one that `sbx attach` opens when it is given no name.
const firstSession = "main"

// inside is the screen that lists one workspace's items.
type inside struct {
	workspace string
	// cursor is the index of selected among the items, and top that of the first on the screen.
	cursor, top int
	selected    itemID
}

// A printout is an item's output as it was when asked for. Following it would keep the workspace awake.
type printout struct {
	tail
	title string
	of    item
}

func (m *model) openInside(name string) { m.screen, m.inside = insideScreen, inside{workspace: name} }

// insideItems also keeps the cursor on its item wherever that has moved, and then moves it down by some lines.
func (m *model) insideItems(down int) []item {
	in, all := &m.inside, m.world.items(m.inside.workspace)
	if at := slices.IndexFunc(all, func(it item) bool { return it.itemID == in.selected }); at >= 0 {
		in.cursor = at
	}
	if in.cursor, in.selected = max(min(in.cursor+down, len(all)-1), 0), (itemID{}); len(all) > 0 {
		in.selected = all[in.cursor].itemID
	}
	return all
}

// attachTo joins a workspace's only session, or lets the user choose among several.
func (m *model) attachTo(name string) tea.Cmd {
	sessions := slices.DeleteFunc(m.world.items(name), func(it item) bool { return it.kind != sessionItem || it.ended })
	switch len(sessions) {
	case 0:
		return m.attach(name, firstSession)
	case 1:
		return m.attach(name, sessions[0].name)
	}
	m.openInside(name)
	return nil
}

func (m *model) attach(name, session string) tea.Cmd {
	// The name is the guest's word, and is about to be an argument.
	if err := names.CheckSession(session); err != nil {
		m.say(red, explain(err))
		return nil
	}
	if m.options.Attach == nil {
		m.say(yellow, "Leave the view, and run `sbx attach "+name+" "+session+"`")
		return nil
	}
	return m.giveTerminal(m.options.Attach(name, session))
}

func (m *model) pressInside(key string) tea.Cmd {
	name, all := m.inside.workspace, m.insideItems(motion(key, max(m.height-5, 1)))
	var it item
	if len(all) > 0 {
		it = all[m.inside.cursor]
	}
	switch chosen := key == "enter" || key == "a"; {
	case key == "esc", key == "q", key == "w":
		m.screen = tableScreen
	case key == "r":
		return m.power("Resuming", name, (*client.Client).Start)
	case key == "c":
		m.askForm("Open a session in "+name, []*field{{label: "name", hint: firstSession}}, func(v []string) (tea.Cmd, error) {
			if v[0] == "" {
				v[0] = firstSession
			}
			if err := names.CheckSession(v[0]); err != nil {
				return nil, err
			}
			return m.attach(name, v[0]), nil
		})
	case chosen && it.kind == sessionItem && !it.ended:
		return m.attach(name, it.name)
	case key == "a", chosen && len(all) == 0:
		return m.attachTo(name)
	case (chosen || key == "l") && len(all) > 0 && it.kind != forwardItem:
		return m.fetchOutput(name, it)
	case key == "d" && it.process != 0:
		what := string(it.kind) + " " + it.name
		m.dialogs = append(m.dialogs, question("End "+what+" of "+name+", with all that it started?", "y", "end it", func() tea.Cmd {
			return m.start("Ending "+what, func(ctx context.Context, c *client.Client) (outcome, error) {
				_, err := c.KillProcess(ctx, name, it.process)
				return outcome{text: "Ended " + what}, err
			})
		}))
	}
	return nil
}

func (m *model) fetchOutput(name string, it item) tea.Cmd {
	what := string(it.kind) + " " + it.name
	return m.start("Reading the output of "+what, func(ctx context.Context, c *client.Client) (outcome, error) {
		output, err := readOutput(ctx, c, name, it)
		p := &printout{title: what + " of " + name + ", at " + time.Now().Format(time.TimeOnly), of: it}
		p.read(bytes.NewReader(asLines(output)), nil)
		return outcome{printout: p}, err
	})
}

func readOutput(ctx context.Context, c *client.Client, name string, it item) (output []byte, _ error) {
	if it.kind == serviceItem {
		log, err := c.ServiceLogs(ctx, name, it.name, false)
		if err != nil {
			return nil, err
		}
		defer log.Close()
		return io.ReadAll(io.LimitReader(log, 16<<20))
	}
	read, err := c.ProcessOutput(ctx, name, it.process, 0)
	for _, piece := range read.Output {
		output = append(output, piece.Data...)
	}
	return output, err
}

// asLines leaves out colours and other sequences, and keeps only the last state of a line that was drawn over.
func asLines(output []byte) (lines []byte) {
	var text []byte
	new(termstate.Scanner).Scan(output, func(t termstate.Token) {
		if t.IsText() {
			text = append(text, t.Bytes...)
		}
	})
	for line := range bytes.Lines(text) {
		line = bytes.TrimRight(line, "\r\n")
		lines = append(append(lines, line[bytes.LastIndexByte(line, '\r')+1:]...), '\n')
	}
	return lines
}

func (m *model) insideLines(height int) []string {
	in, all := &m.inside, m.insideItems(0)
	lines := []string{m.rule("in " + in.workspace)}
	var note string
	switch w := m.world.workspaces[in.workspace]; {
	case w == nil:
		note = "It has been removed."
	case w.State == api.Paused && m.world.workloads[w.Name] == nil:
		note = "It is paused. Press r to wake it and see its sessions and jobs."
	case w.State == api.Running && m.world.workloads[w.Name] == nil:
		note = "It has not said yet what runs in it."
	case len(all) == 0:
		note = "It has no sessions, jobs, services or forwards. Press c to open a session."
	}
	if note != "" {
		lines = append(lines, m.style.wrap(plain, note, m.width, 2)...)
	}
	if len(all) == 0 {
		return lines
	}
	nameWidth := len("NAME")
	for _, it := range all {
		nameWidth = min(max(nameWidth, widthOf(it.name)), 24)
	}
	line := func(kind, name string, state cell, about string, paint func(ink, string) string) string {
		return strings.Join([]string{paint(cyan, fit(kind, 7, false)), paint(plain, fit(name, nameWidth, false)), paint(state.ink, fit(state.text, 11, false)), paint(plain, about)}, "  ")
	}
	bare := func(_ ink, text string) string { return text }
	lines = append(lines, " "+m.style.paint(bold, line("KIND", "NAME", cell{text: "STATE"}, "", bare)))
	shown := max(height-len(lines), 1)
	in.top = max(min(in.top, in.cursor, len(all)-shown), in.cursor-shown+1, 0)
	for i, it := range all[in.top:min(in.top+shown, len(all))] {
		if in.top+i == in.cursor {
			lines = append(lines, m.style.paint(inverse, fit(">"+line(string(it.kind), it.name, it.state, it.about, bare), m.width, false)))
		} else {
			lines = append(lines, " "+line(string(it.kind), it.name, it.state, it.about, m.style.paint))
		}
	}
	return lines
}

func (m *model) insideHints() string {
	var own []string
	switch m.insideItems(0); m.inside.selected.kind {
	case sessionItem:
		own = []string{"enter", "attach", "l", "output", "d", "end"}
	case jobItem:
		own = []string{"enter", "output", "d", "end"}
	case serviceItem:
		own = []string{"enter", "output"}
	}
	return m.hints(append(own, "c", "new session", "esc", "back")...)
}
