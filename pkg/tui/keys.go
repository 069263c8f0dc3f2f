package tui

import (
	"math"

	tea "charm.land/bubbletea/v2"
)

func (m *model) press(key tea.KeyPressMsg) tea.Cmd {
	name := key.String()
	switch {
	case name == "ctrl+z":
		return tea.Suspend
	case len(m.dialogs) > 0:
		cmd, over := m.dialogs[0].press(key)
		if over {
			m.dialogs = m.dialogs[1:]
		}
		return cmd
	case m.filtering:
		m.pressInFilter(key)
	case name == "ctrl+c":
		return m.quit()
	case m.screen == helpScreen:
		m.screen = tableScreen
	case m.screen == logScreen:
		m.pressInLog(name, m.log, tableScreen)
	case m.screen == printoutScreen && name == "enter":
		return m.fetchOutput(m.inside.workspace, m.printout.of)
	case m.screen == printoutScreen:
		m.pressInLog(name, &m.printout.tail, insideScreen)
	case m.screen == insideScreen:
		return m.pressInside(name)
	default:
		return m.pressInTable(name)
	}
	return nil
}

// paste is only ever text: a pasted "dy" must not remove anything.
func (m *model) paste(text string) {
	switch {
	case len(m.dialogs) > 0 && len(m.dialogs[0].fields) > 0:
		m.dialogs[0].fields[m.dialogs[0].focus].insert(text)
	case len(m.dialogs) == 0 && m.filtering:
		m.filter.insert(text)
		m.rearrange()
	}
}

// motion is how many lines down a key moves.
func motion(key string, page int) int {
	switch key {
	case "up", "k":
		return -1
	case "down", "j":
		return 1
	case "pgup", "ctrl+b":
		return -page
	case "pgdown", "ctrl+f", "space":
		return page
	case "home", "g":
		return -math.MaxInt32
	case "end", "G":
		return math.MaxInt32
	}
	return 0
}

func (m *model) pressInTable(key string) tea.Cmd {
	switch key {
	case "q":
		return m.quit()
	case "?":
		m.screen = helpScreen
	case "/":
		m.filtering = true
	case "esc":
		m.filter = input{}
		m.rearrange()
	case "v":
		m.flat = !m.flat
		m.rearrange()
	case "tab":
		m.noPane = !m.noPane
	case "c":
		m.askCreate()
	case "l":
		if m.log != nil {
			m.screen, m.logBack = logScreen, 0
		}
	default:
		if lines := motion(key, max(m.height-m.paneHeight(m.height)-3, 1)); lines != 0 {
			m.moveTo(m.cursor + lines)
		} else if len(m.rows) > 0 {
			return m.act(key, m.rows[m.cursor])
		}
	}
	return nil
}

func (m *model) pressInFilter(key tea.KeyPressMsg) {
	switch name := key.String(); name {
	case "enter":
		m.filtering = false
	case "esc", "ctrl+c":
		m.filter, m.filtering = input{}, false
	case "up", "down":
		m.moveTo(m.cursor + motion(name, 0))
	default:
		m.filter.press(key)
	}
	m.rearrange()
}

func (m *model) pressInLog(key string, log *tail, back screen) {
	if key == "esc" || key == "q" || key == "l" {
		m.screen = back
		return
	}
	page := max(m.height-3, 1)
	_, total := log.last(0, 0)
	m.logBack = max(min(m.logBack-motion(key, page), total-page), 0)
}
