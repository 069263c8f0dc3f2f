package tui

import (
	"context"
	"slices"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"sbx/pkg/client"
)

const (
	// Good news goes by itself. Anything else stays until a key is pressed.
	goodNewsTime = 5 * time.Second
	maxMessages  = 4
)

type screen int

const (
	tableScreen screen = iota
	logScreen
	helpScreen
	insideScreen
	printoutScreen
)

type (
	newsMsg struct{}
	tickMsg struct{}
)

type message struct {
	cell
	at time.Time
}

type model struct {
	ctx     context.Context
	options Options
	client  *client.Client
	style   style
	news    bell
	running sync.WaitGroup

	feed  *feed
	log   *tail
	world world

	rows   []row
	wanted [columns]int
	// cursor is the index of selected in rows, and top that of the first row on the screen.
	cursor, top       int
	selected, awaited id

	width, height int
	screen        screen
	logBack       int // how far the log is scrolled from its end
	inside        inside
	printout      *printout
	flat, noPane  bool
	filter        input
	filtering     bool
	dialogs       []*dialog // the first is shown
	operations    []*operation
	messages      []message
	keys          int
}

func newModel(ctx context.Context, options Options, c *client.Client) *model {
	return &model{ctx: ctx, options: options, client: c, news: make(bell, 1), width: 80, height: 24, wanted: measure(nil)}
}

// tick moves the countdowns. It asks the daemon nothing.
func tick() tea.Cmd { return tea.Every(time.Second, func(time.Time) tea.Msg { return tickMsg{} }) }

func (m *model) Init() tea.Cmd {
	m.feed = follow(m.ctx, m.client, m.world, m.news)
	return tick()
}

func (m *model) Update(msg tea.Msg) (_ tea.Model, cmd tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = max(msg.Width, 1), max(msg.Height, 1)
	case tickMsg:
		m.messages = slices.DeleteFunc(m.messages, func(said message) bool { return said.ink == green && time.Since(said.at) > goodNewsTime })
		cmd = tick()
	case newsMsg:
		m.takeNews()
	case operationDoneMsg:
		m.finish(msg)
	case shellDoneMsg:
		m.say(red, msg.failure)
		m.feed = follow(m.ctx, m.client, m.world, m.news)
	case tea.PasteMsg:
		m.paste(msg.Content)
	case tea.KeyPressMsg:
		m.keys++
		m.messages, m.awaited = nil, id{}
		cmd = m.press(msg)
	}
	m.followSelection()
	return m, cmd
}

func (m *model) takeNews() {
	if m.feed == nil {
		return
	}
	w, changed := m.feed.take()
	if changed && w.synced {
		m.world = w
		m.rearrange()
	} else if changed {
		m.world.lost = w.lost
	}
}

func (m *model) say(i ink, text string) {
	if text != "" {
		m.messages = append(m.messages[max(len(m.messages)-maxMessages+1, 0):], message{cell{text, i}, time.Now()})
	}
}

func (m *model) rearrange() {
	m.rows = arrange(m.world, m.filter.String(), !m.flat)
	m.wanted = measure(m.rows)
	m.place()
}

// place keeps the cursor on its row wherever that has moved, or else where it was.
func (m *model) place() {
	find := func(wanted id) int { return slices.IndexFunc(m.rows, func(r row) bool { return r.id == wanted }) }
	if at := find(m.awaited); at >= 0 {
		m.cursor, m.awaited = at, id{}
	} else if at := find(m.selected); at >= 0 {
		m.cursor = at
	}
	m.moveTo(m.cursor)
}

func (m *model) moveTo(at int) {
	m.cursor, m.selected = max(min(at, len(m.rows)-1), 0), id{}
	if len(m.rows) > 0 {
		m.selected = m.rows[m.cursor].id
	}
}

// followSelection keeps the log of the selected workspace open, and no other.
func (m *model) followSelection() {
	name := m.selected.name
	if m.selected.isSnapshot || m.feed == nil {
		name = ""
	}
	if m.log != nil && m.log.name != name {
		m.log.stop()
		if m.log = nil; m.screen == logScreen {
			m.screen = tableScreen
		}
	}
	if m.log == nil && name != "" {
		m.log = followLog(m.ctx, m.client, name, m.news)
	}
}

func (m *model) unfollow() {
	if m.feed != nil {
		m.feed.stop()
		m.feed = nil
	}
}
