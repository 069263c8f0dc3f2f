package tui

import (
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"sbx/pkg/api"
)

const (
	paneLogLines  = 2
	labelWidth    = 10
	maxOperations = 3
)

func (m *model) View() tea.View {
	now := time.Now()
	foot, cursor := m.foot()
	room := max(m.height-1-len(foot), 0)
	var body []string
	switch m.screen {
	case helpScreen:
		body = m.help()
	case logScreen:
		body = append([]string{m.rule("log of " + m.selected.name)}, m.logLines(m.log, room-1, m.logBack)...)
	case printoutScreen:
		body = append([]string{m.rule(m.printout.title)}, m.logLines(&m.printout.tail, room-1, m.logBack)...)
	case insideScreen:
		body = m.insideLines(room)
	default:
		pane := m.paneHeight(room)
		body = append(exactly(room-pane, m.table(room-pane, now)), m.pane(pane, now)...)
	}
	lines := slices.Concat([]string{m.title()}, exactly(room, body), foot)
	// On a screen too small for both, a question matters more than the title.
	lines = lines[len(lines)-m.height:]
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, m.width, "…")
	}
	view := tea.NewView(strings.Join(lines, "\n"))
	view.AltScreen = true
	if cursor != nil {
		view.Cursor = tea.NewCursor(min(cursor.X, m.width-1), max(m.height-len(foot)+cursor.Y, 0))
	}
	return view
}

func exactly(n int, lines []string) []string { return append(lines, make([]string, n)...)[:n] }

func (m *model) title() string {
	counts := map[api.State]int{}
	for _, w := range m.world.workspaces {
		counts[w.State]++
	}
	var parts []string
	for _, state := range []api.State{api.Running, api.Paused, api.Stopped, api.Creating, api.Broken} {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprint(counts[state], " ", state))
		}
	}
	if n := len(m.world.snapshots); n == 1 {
		parts = append(parts, "1 snapshot")
	} else if n > 1 {
		parts = append(parts, fmt.Sprint(n, " snapshots"))
	}
	var position string
	if len(m.rows) > 0 {
		position = fmt.Sprintf("%d/%d", m.cursor+1, len(m.rows))
	}
	if filter := m.filter.String(); filter != "" {
		position = "/" + ansi.Truncate(filter, 20, "…") + "  " + position
	}
	summary := fit(list(parts...), max(m.width-7-widthOf(position), 0), false)
	return " " + m.style.paint(bold, "sbx") + "  " + m.style.paint(plain, summary) + " " + m.style.paint(faint, position)
}

func (m *model) table(height int, now time.Time) []string {
	switch {
	case !m.world.synced:
		return []string{"", " Connecting…"}
	case len(m.rows) == 0 && m.filter.String() != "":
		return []string{"", " Nothing matches. Press esc to see everything."}
	case len(m.rows) == 0:
		return []string{"", " There are no workspaces. Press c to create one."}
	}
	g, shown := newGrid(m.wanted, m.width), max(height-1, 1)
	m.top = max(min(m.top, m.cursor, len(m.rows)-shown), m.cursor-shown+1, 0)
	lines := []string{m.style.tableLine(g, header(), false, m.width)}
	for i := m.top; i < min(m.top+shown, len(m.rows)); i++ {
		lines = append(lines, m.style.tableLine(g, m.rows[i].cells(now), i == m.cursor, m.width))
	}
	return lines
}

// paneHeight leaves the table at least six lines of room. The facts may have those that it does not need.
func (m *model) paneHeight(room int) int {
	height := min(m.height*2/5, room-6)
	if m.noPane || len(m.rows) == 0 || height < 3 {
		return 0
	}
	return max(height, min(1+len(m.facts(time.Now()))+paneLogLines, room-max(1+len(m.rows), 6)))
}

// facts puts what changes ahead of what does not, as the last may have no room.
func (m *model) facts(now time.Time) []fact {
	r := m.rows[m.cursor]
	facts := r.facts(now)
	if r.isSnapshot {
		return facts
	}
	at := 0
	if r.workspace.Problem != "" {
		at = 1
	}
	return slices.Insert(facts, at, itemFacts(m.world.items(r.name))...)
}

func (m *model) pane(height int, now time.Time) []string {
	if height == 0 {
		return nil
	}
	lines := []string{m.rule(m.selected.name)}
	for _, f := range m.facts(now) {
		i := plain
		if f.label == "problem" {
			i = red
		}
		lines = append(lines, m.labelled(f.label)+m.style.paint(i, f.value))
	}
	for i, line := range m.logLines(m.log, height-len(lines), 0) {
		label := ""
		if i == 0 {
			label = "log"
		}
		lines = append(lines, m.labelled(label)+line[1:])
	}
	return lines
}

func (m *model) labelled(label string) string {
	return " " + m.style.paint(cyan, fit(label, labelWidth, false))
}

func (m *model) rule(title string) string {
	return m.style.paint(faint, "─ ") + m.style.paint(bold, title) + m.style.paint(faint, " "+strings.Repeat("─", max(m.width-3-widthOf(title), 0)))
}

func (m *model) logLines(log *tail, n, back int) []string {
	lines, _ := log.last(max(n, 0), back)
	for i, line := range lines {
		lines[i] = " " + m.style.logLine(line)
	}
	return lines
}

// foot gives the news and the keys or a dialog, and where in those lines the user is typing.
func (m *model) foot() (lines []string, cursor *tea.Position) {
	if m.world.lost != nil {
		lines = m.style.wrap(red, "Reconnecting: "+m.world.lost.Error(), m.width, 2)
	}
	for i, op := range m.operations[:min(len(m.operations), maxOperations)] {
		text := op.String()
		if more := len(m.operations) - maxOperations; more > 0 && i == maxOperations-1 {
			text = fmt.Sprintf("and %d more under way", more+1)
		}
		lines = append(lines, " "+m.style.paint(cyan, text))
	}
	for _, said := range m.messages {
		lines = append(lines, m.style.wrap(said.ink, said.text, m.width, max(m.height/3/len(m.messages), 2))...)
	}
	if len(lines) == 0 {
		lines = []string{""} // so that the table stays still when there is news
	}
	switch {
	case len(m.dialogs) > 0:
		return m.dialog(lines, m.dialogs[0])
	case m.filtering:
		text, at := m.filter.window(m.width - 3)
		return append(lines, " /"+m.style.paint(plain, text)), &tea.Position{X: 2 + at, Y: len(lines)}
	case m.screen == helpScreen:
		return append(lines, m.hints("any key", "back")), nil
	case m.screen == logScreen:
		return append(lines, m.hints("↑↓", "scroll", "G", "follow", "esc", "back")), nil
	case m.screen == printoutScreen:
		return append(lines, m.hints("↑↓", "scroll", "enter", "read again", "esc", "back")), nil
	case m.screen == insideScreen:
		return append(lines, m.insideHints()), nil
	case m.selected.isSnapshot:
		return append(lines, m.hints("enter", "create from it", "d", "remove", "/", "filter", "?", "help", "q", "quit")), nil
	case len(m.rows) == 0:
		return append(lines, m.hints("c", "create", "?", "help", "q", "quit")), nil
	}
	power := []string{"r", "resume"}
	if m.rows[m.cursor].workspace.State == api.Running {
		power = []string{"p", "pause"}
	}
	return append(lines, m.hints("enter", "ssh", "a", "attach", "w", "jobs", "c", "new", "f", "fork", power[0], power[1], "/", "find", "d", "rm", "s", "snap", "e", "+1h", "?", "help", "q", "quit")), nil
}

// hints takes keys, each followed by what it does. If there is no room for
// all, the first and the last two are the ones that stay.
func (m *model) hints(pairs ...string) string {
	var all []string
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, m.style.paint(bold, pair[0])+" "+m.style.paint(faint, pair[1]))
	}
	for len(all) > 3 && ansi.StringWidth(strings.Join(all, "  ")) >= m.width {
		all = slices.Delete(all, len(all)-3, len(all)-2)
	}
	return " " + strings.Join(all, "  ")
}

func (m *model) dialog(lines []string, d *dialog) (_ []string, cursor *tea.Position) {
	if len(d.fields) == 0 {
		// Only the reasons are cut short, never the question that follows them.
		end := strings.LastIndexByte(d.title, '\n')
		if end >= 0 {
			lines = append(lines, m.style.wrap(yellow, d.title[:end], m.width, m.height/3)...)
		}
		return append(append(lines, m.style.wrap(bold, d.title[end+1:], m.width, 3)...), m.hints(d.yes, d.verb, "n", "no")), nil
	}
	lines = append(lines, m.rule(d.title))
	for i, f := range d.fields {
		text, at := f.window(m.width - labelWidth - 2)
		if i == d.focus {
			cursor = &tea.Position{X: 1 + labelWidth + at, Y: len(lines)}
		}
		if text = m.style.paint(plain, text); text == "" {
			text = m.style.paint(faint, f.hint)
		}
		lines = append(lines, m.labelled(f.label)+text)
	}
	if d.err != nil {
		lines = append(lines, m.style.wrap(red, explain(d.err), m.width, 3)...)
	}
	return append(lines, m.hints("enter", "do it", "tab", "next field", "esc", "cancel")), cursor
}

func (m *model) help() []string {
	lines := []string{m.rule("keys")}
	for _, f := range []fact{
		{"enter", "open a shell, waking the workspace; on a snapshot, create from it"},
		{"a", "attach to its session, a shell that lasts; Ctrl-\\ d detaches"},
		{"w", "list its sessions, jobs, services and forwards"},
		{"c", "create a workspace"},
		{"f", "fork it"},
		{"s", "take a snapshot"},
		{"p  r", "pause, resume"},
		{"H", "pause and hold, so that no connection wakes it"},
		{"e", "extend the TTL by an hour"},
		{"t", "set the TTL, what it does, and the idle limit"},
		{"d", "remove, after a question"},
		{"l", "read the log"},
		{"/", "filter by name, state, repository, branch or label; esc clears"},
		{"v", "switch between the tree and a list of workspaces alone"},
		{"tab", "hide or show the detail pane"},
		{"↑ ↓ j k", "move; also PgUp, PgDn, g and G"},
		{"q", "quit; the workspaces go on"},
	} {
		lines = append(lines, m.labelled(f.label)+m.style.paint(plain, f.value))
	}
	return lines
}
