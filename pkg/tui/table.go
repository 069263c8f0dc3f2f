package tui

import (
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"sbx/internal/base/units"
	"sbx/pkg/api"
)

const (
	colName = iota
	colState
	colIsolation
	colRepo
	colCPU
	colMemory
	colPorts
	colIdle
	colTTL
	columns
)

// soon is when a countdown starts to stand out.
const soon = 10 * time.Minute

type cell struct {
	text string
	ink  ink
}

func header() (cells [columns]cell) {
	for i, title := range [columns]string{"NAME", "STATE", "ISOLATION", "REPO", "CPU", "MEM", "PORTS", "IDLE", "TTL"} {
		cells[i] = cell{title, bold}
	}
	return cells
}

func (r row) state() string {
	switch w := r.workspace; {
	case w == nil && r.snapshot.Problem != "":
		return "broken"
	case w == nil:
		return "snapshot"
	case w.Held && w.ExpiredAt != nil:
		return "expired"
	case w.Held:
		return "held"
	case w.Offloaded != "":
		return "offloaded"
	}
	return string(r.workspace.State)
}

func stateInk(state string) ink {
	switch state {
	case "running":
		return green
	case "paused", "held", "expired":
		return yellow
	case "broken":
		return red
	case "creating":
		return cyan
	case "snapshot":
		return blue
	}
	return faint
}

// checkout is the repository's short name, and its branch as last seen.
func (r row) checkout() string {
	var repo, branch string
	if w := r.workspace; w != nil {
		repo, branch = w.Repo, w.Head()
	} else {
		repo, branch = r.snapshot.Repo, r.snapshot.Head()
	}
	if repo == "" {
		return ""
	}
	short := path.Base(strings.TrimSuffix(strings.TrimRight(strings.ReplaceAll(repo, ":", "/"), "/"), ".git"))
	return strings.TrimSpace(short + " " + branch)
}

func (r row) cells(now time.Time) (c [columns]cell) {
	c[colName] = cell{text: r.branches + r.name}
	c[colState] = cell{r.state(), stateInk(r.state())}
	c[colRepo] = cell{text: r.checkout()}
	w := r.workspace
	if w == nil {
		c[colName].ink, c[colRepo].ink, c[colTTL] = faint, faint, countdown(r.snapshot.ExpiresAt, now)
		return c
	}
	if w.Problem != "" {
		c[colState].ink = red
	}
	c[colIsolation].text = w.Isolation
	c[colIdle], c[colTTL] = countdown(w.IdlePauseAt, now), countdown(w.ExpiresAt, now)
	a := w.Activity
	if a == nil {
		return c
	}
	if a.Sessions > 0 {
		c[colIdle] = cell{"in use", green}
	} else if w.IdleMS == 0 {
		c[colIdle] = cell{"off", faint}
	}
	if a.MeasuredAt != nil {
		c[colCPU].text, c[colMemory].text, c[colPorts].text = strconv.Itoa(a.CPUPercent)+"%", shortSize(a.MemoryBytes), ports(a)
	}
	return c
}

func ports(a *api.Activity) string {
	texts := make([]string, len(a.Ports))
	for i, port := range a.Ports {
		texts[i] = strconv.Itoa(int(port))
	}
	return strings.Join(texts, ",")
}

func countdown(to *time.Time, now time.Time) cell {
	if to == nil {
		return cell{}
	}
	left := max(to.Sub(now).Round(time.Second), 0)
	if left >= 100*24*time.Hour {
		left = left.Truncate(24 * time.Hour)
	}
	if left < soon {
		return cell{units.FormatDuration(left), yellow}
	}
	return cell{text: units.FormatDuration(left)}
}

// shortSize takes at most four cells.
func shortSize(bytes int64) string {
	switch gib := float64(bytes) / float64(units.GiB); {
	case bytes < 1000*units.MiB:
		return fmt.Sprintf("%dM", bytes/units.MiB)
	case gib < 9.95:
		return fmt.Sprintf("%.1fG", gib)
	default:
		return fmt.Sprintf("%.0fG", gib)
	}
}

// A grid is the width of each column, or 0 for one that has no room.
type grid struct {
	widths [columns]int
	gap    int
}

// measure gives the widths that the rows would like. The figures that change each second get a steady one.
func measure(rows []row) [columns]int {
	widths := [columns]int{4, 8, 9, 4, 4, 4, 5, 6, 6}
	for _, r := range rows {
		cells := r.cells(time.Time{})
		for i := range colIdle {
			widths[i] = max(widths[i], widthOf(cells[i].text))
		}
	}
	return widths
}

// newGrid narrows the columns, and then drops them, until they fit.
func newGrid(wanted [columns]int, width int) grid {
	g := grid{widths: wanted, gap: 2}
	over := func() int {
		total := 1 - g.gap
		for _, w := range g.widths {
			if w > 0 {
				total += w + g.gap
			}
		}
		return total - width
	}
	if over() > 0 {
		g.gap = 1
	}
	for _, step := range [][2]int{
		{colPorts, 11}, {colRepo, 32}, {colName, 32}, {colIsolation, 9}, {colPorts, 5}, {colRepo, 20}, {colName, 20}, {colRepo, 12}, {colName, 12},
		{colIsolation, 0}, {colPorts, 0}, {colMemory, 0}, {colCPU, 0}, {colRepo, 0}, {colIdle, 0}, {colTTL, 0}, {colName, 1},
	} {
		switch column, least := step[0], step[1]; {
		case over() <= 0 || g.widths[column] <= least:
		case least == 0:
			g.widths[column] = 0
		default:
			g.widths[column] = max(g.widths[column]-over(), least)
		}
	}
	// "emulated" says more than "emulated-micr…".
	if g.widths[colIsolation] > 0 && g.widths[colIsolation] < wanted[colIsolation] {
		g.widths[colIsolation] = 9
	}
	for _, column := range []int{colName, colRepo, colPorts} {
		if g.widths[column] > 0 {
			g.widths[column] = min(g.widths[column]-min(over(), 0), wanted[column])
		}
	}
	return g
}

func (s style) tableLine(g grid, cells [columns]cell, selected bool, width int) string {
	var texts []string
	for i, c := range cells {
		if g.widths[i] == 0 {
			continue
		}
		if i == colIsolation && widthOf(c.text) > g.widths[i] {
			c.text, _, _ = strings.Cut(c.text, "-")
		}
		if i == colRepo {
			c.text = keepMarks(c.text, g.widths[i])
		}
		text := fit(c.text, g.widths[i], i == colCPU || i == colMemory || i >= colIdle)
		if !selected {
			text = s.paint(c.ink, text)
		}
		texts = append(texts, text)
	}
	line := strings.Join(texts, strings.Repeat(" ", g.gap))
	if selected {
		return s.paint(inverse, fit(">"+line, width, false))
	}
	return " " + line
}

// keepMarks shortens a checkout in the middle, so that a long branch does not hide its "+2 *3".
func keepMarks(text string, width int) string {
	words := strings.Split(text, " ")
	at := len(words)
	for at > 2 && strings.IndexAny(words[at-1], "+-*") == 0 {
		at--
	}
	marks := " " + strings.Join(words[at:], " ")
	if at == len(words) || widthOf(text) <= width || widthOf(marks) >= width {
		return text
	}
	return fit(strings.Join(words[:at], " "), width-widthOf(marks), false) + marks
}
