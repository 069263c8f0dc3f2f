package linedisc

import "gvisor.dev/gvisor/pkg/abi/linux"

// edit handles the keys that change or end a line, and says whether c is one.
func (d *Discipline) edit(c byte) bool {
	extended, echo := d.local(linux.IEXTEN), d.local(linux.ECHO)
	switch {
	case d.is(c, linux.VERASE):
		d.erase(true)
		d.finishErasingAtStart()
	case d.is(c, linux.VWERASE) && extended:
		d.eraseWord()
	case d.is(c, linux.VKILL):
		d.eraseLine()
	case d.is(c, linux.VLNEXT) && extended:
		if d.literal = true; echo {
			if d.finishErasing(); d.local(linux.ECHOCTL) {
				d.echoText("^\b")
			}
		}
	case d.is(c, linux.VREPRINT) && extended && echo:
		d.finishErasing()
		d.echoKey(c)
		d.echoText("\n")
		for _, typed := range d.line() {
			d.echoKey(byte(typed))
		}
	case c == '\n':
		if echo || d.local(linux.ECHONL) {
			d.echoText("\n")
		}
		d.endLine(c)
	case d.is(c, linux.VEOF):
		d.endLine(disabled)
	case d.is(c, linux.VEOL), d.is(c, linux.VEOL2) && extended:
		if echo {
			d.echoTyped(c)
		}
		d.endLine(c)
	default:
		return false
	}
	return true
}

// line is the one that is being edited.
func (d *Discipline) line() []uint16 { return d.input[d.lineStart:] }

func (d *Discipline) endLine(c byte) {
	d.put(c)
	d.lineStart = len(d.input)
	d.input[d.lineStart-1] |= endOfLine
}

// lastCharacter has several bytes in UTF-8. It is empty if the line has no whole one at its end.
func (d *Discipline) lastCharacter() []uint16 {
	line := d.line()
	for i := len(line) - 1; i >= 0; i-- {
		if !d.isContinuation(byte(line[i])) {
			return line[i:]
		}
	}
	return nil
}

func (d *Discipline) eraseWord() {
	for inWord := false; ; d.erase(false) {
		last := d.lastCharacter()
		if len(last) == 0 || inWord && !isWordPart(byte(last[0])) {
			break
		}
		inWord = isWordPart(byte(last[0]))
	}
	d.finishErasingAtStart()
}

func (d *Discipline) eraseLine() {
	const visibly = linux.ECHO | linux.ECHOK | linux.ECHOKE | linux.ECHOE
	switch {
	case len(d.line()) == 0:
	case d.termios.LocalFlags&visibly == visibly:
		for d.erase(false) {
		}
		d.finishErasingAtStart()
	default:
		if d.input = d.input[:d.lineStart]; !d.local(linux.ECHO) {
			return
		}
		d.finishErasing()
		if d.echoKey(d.termios.ControlCharacters[linux.VKILL]); d.local(linux.ECHOK) {
			d.echoText("\n")
		}
	}
}

// erase takes the last character off the line and the screen, if there is one. The erase key takes one alone.
func (d *Discipline) erase(alone bool) bool {
	character := d.lastCharacter()
	if len(character) == 0 {
		return false
	}
	d.input = d.input[:len(d.input)-len(character)]
	switch c := byte(character[0]); {
	case !d.local(linux.ECHO):
	case d.local(linux.ECHOPRT): // Paper cannot be rubbed out, so what goes is printed between \ and /.
		if !d.erasing {
			d.echoText(`\`)
		}
		d.erasing = true
		d.echoKey(c)
		for _, more := range character[1:] {
			d.queueEcho(echoByte, byte(more))
			d.queueEcho(echoStepBack, 0)
		}
	case alone && !d.local(linux.ECHOE):
		d.echoKey(d.termios.ControlCharacters[linux.VERASE])
	case c == '\t':
		d.eraseTab()
	default:
		for range d.width(c) {
			d.echoText("\b \b")
		}
	}
	return true
}

// eraseTab goes back to where the text before the tab ends, which is known from the tab before that or from the start of the line.
func (d *Discipline) eraseTab() {
	kind, width := echoFirstTabErased, 0
	for _, c := range d.line() {
		if c == '\t' {
			kind, width = echoTabErased, 0
		} else {
			width += d.width(byte(c))
		}
	}
	d.queueEcho(kind, byte(width%tabWidth))
}

// width is how many columns the echo of a byte takes.
func (d *Discipline) width(c byte) int {
	switch {
	case isControl(c) && d.local(linux.ECHOCTL):
		return 2
	case isControl(c), d.isContinuation(c):
		return 0
	}
	return 1
}

func (d *Discipline) finishErasing() {
	if d.erasing {
		d.erasing = false
		d.echoText("/")
	}
}

func (d *Discipline) finishErasingAtStart() {
	if len(d.line()) == 0 && d.local(linux.ECHO) {
		d.finishErasing()
	}
}

func (d *Discipline) isContinuation(c byte) bool { return d.in(linux.IUTF8) && c&0xc0 == 0x80 }

// Linux takes every terminal's letters to be those of Latin-1.
func isUpper(c byte) bool   { return 'A' <= c && c <= 'Z' || 'À' <= c && c <= 'Þ' && c != '×' }
func isLower(c byte) bool   { return 'a' <= c && c <= 'z' || 'ß' <= c && c != '÷' }
func isControl(c byte) bool { return c < ' ' || c == 0x7f }

func isWordPart(c byte) bool { return isUpper(c) || isLower(c) || '0' <= c && c <= '9' || c == '_' }
