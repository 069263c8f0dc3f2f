package linedisc

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
)

// TypeRoom is how much the master can write now.
func (d *Discipline) TypeRoom() int { return queueLimit - len(d.typed) }

// Type takes what the master writes, which must fit [Discipline.TypeRoom].
func (d *Discipline) Type(keys []byte) {
	for _, c := range keys {
		switch {
		case len(d.typed) == 0 && d.hasRoom():
			d.receive(c)
		case !d.controlFlow(c): // Those keys work even behind input that nobody reads.
			d.typed = append(d.typed, c)
		}
	}
	d.flushEchoes()
}

// admit moves typed keys into the input, as far as that has room.
func (d *Discipline) admit() {
	for len(d.typed) > 0 && d.hasRoom() {
		c := d.typed[0]
		d.typed = d.typed[1:]
		d.receive(c)
	}
	d.flushEchoes()
}

// hasRoom is true for a line of any length, or the key that ends it could never arrive.
func (d *Discipline) hasRoom() bool {
	return len(d.input) < inputLimit || d.Canonical() && d.lineStart == 0
}

func (d *Discipline) receive(c byte) {
	if len(d.input) > inputLimit { // The last place of an overlong line holds only the latest key.
		d.input = d.input[:inputLimit]
	}
	if d.in(linux.ISTRIP) {
		c &= 0x7f
	}
	if d.in(linux.IUCLC) && d.local(linux.IEXTEN) && isUpper(c) {
		c += 'a' - 'A'
	}
	literal := d.literal
	d.literal = false
	if d.local(linux.EXTPROC) {
		d.input = append(d.input, uint16(c))
		return
	}
	if !literal && (d.controlFlow(c) || d.signal(c)) {
		return
	}
	if d.in(linux.IXON) && d.in(linux.IXANY) && d.stopped {
		d.start()
		d.flushEchoes()
	}
	newline := false
	switch {
	case literal:
	case c == '\r' && d.in(linux.IGNCR):
		return
	case c == '\r' && d.in(linux.ICRNL):
		c, newline = '\n', true
	case c == '\n' && d.in(linux.INLCR):
		c = '\r'
	}
	switch {
	case !literal && d.Canonical() && d.edit(c):
		return
	case !d.local(linux.ECHO):
	case newline:
		d.finishErasing()
		d.echoText("\n")
	default:
		d.finishErasing()
		d.echoTyped(c)
	}
	d.put(c)
}

func (d *Discipline) put(c byte) {
	if c == 0xff && d.in(linux.PARMRK) { // Alone it would announce a parity error.
		d.input = append(d.input, 0xff)
	}
	d.input = append(d.input, uint16(c))
}

func (d *Discipline) controlFlow(c byte) bool {
	switch {
	case !d.in(linux.IXON) || d.local(linux.EXTPROC):
		return false
	case d.is(c, linux.VSTART):
		d.start()
		d.flushEchoes()
	case d.is(c, linux.VSTOP):
		d.stop()
	default:
		return false
	}
	return true
}

func (d *Discipline) signal(c byte) bool {
	var signal linux.Signal
	switch {
	case !d.local(linux.ISIG):
		return false
	case d.is(c, linux.VINTR):
		signal = linux.SIGINT
	case d.is(c, linux.VQUIT):
		signal = linux.SIGQUIT
	case d.is(c, linux.VSUSP):
		signal = linux.SIGTSTP
	default:
		return false
	}
	if !slices.Contains(d.signals, signal) {
		d.signals = append(d.signals, signal)
	}
	if !d.local(linux.NOFLSH) {
		d.echoes = nil
		d.forgetInput()
		d.DiscardOutput()
	}
	if d.in(linux.IXON) {
		d.start()
	}
	if d.local(linux.ECHO) {
		d.echoKey(c)
	}
	return true
}

// Readable is how many places of the input a read can take.
func (d *Discipline) Readable() int {
	if d.Canonical() {
		return d.lineStart
	}
	return len(d.input)
}

// Pending is how many bytes reads would give.
func (d *Discipline) Pending() (bytes int) {
	for _, c := range d.input[:d.Readable()] {
		if c != endOfFile {
			bytes++
		}
	}
	return bytes
}

// Read takes up to limit bytes for the replica, and never more than a line. An end of file gives none.
func (d *Discipline) Read(limit int) (text []byte) {
	readable, taken := d.input[:d.Readable()], 0
	for _, c := range readable {
		if c != endOfFile && len(text) == limit {
			break
		}
		if taken++; c != endOfFile {
			text = append(text, byte(c))
		}
		if c&endOfLine != 0 {
			break
		}
	}
	// The program that edits for the terminal passes on an end of file as the key alone.
	if d.local(linux.EXTPROC) && d.local(linux.ICANON) && len(readable) == 1 && len(text) == 1 && text[0] == d.termios.ControlCharacters[linux.VEOF] {
		text = nil
	}
	d.input, d.lineStart = d.input[taken:], max(d.lineStart-taken, 0)
	d.admit()
	return text
}
