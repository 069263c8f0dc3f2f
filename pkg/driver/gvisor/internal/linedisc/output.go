package linedisc

import "gvisor.dev/gvisor/pkg/abi/linux"

const (
	tabWidth = 8
	// echoLimit is how many echoes are kept while the output takes none. The oldest go first.
	echoLimit = 4096
)

// An echo is a kind and a byte. What it prints depends on the column when its turn comes.
const (
	echoByte uint16 = iota << 8
	// echoControl prints ^C for the byte 3.
	echoControl
	// echoUnprocessed is for the byte 0xff, which Linux does not put through the output's rules.
	echoUnprocessed
	echoLineStart
	echoStepBack
	// These two have the width of the text since the tab before, or since the start of the line.
	echoTabErased
	echoFirstTabErased
)

func (d *Discipline) queueEcho(kind uint16, c byte) {
	if len(d.echoes) == echoLimit {
		if d.flushEchoes(); len(d.echoes) == echoLimit {
			d.echoes = d.echoes[1:]
		}
	}
	d.echoes = append(d.echoes, kind|uint16(c))
}

func (d *Discipline) echoText(text string) {
	for _, c := range []byte(text) {
		d.queueEcho(echoByte, c)
	}
}

func (d *Discipline) echoKey(c byte) {
	switch {
	case c == 0xff:
		d.queueEcho(echoUnprocessed, c)
	case isControl(c) && c != '\t' && d.local(linux.ECHOCTL):
		d.queueEcho(echoControl, c)
	default:
		d.queueEcho(echoByte, c)
	}
}

// echoTyped is for a key that is about to join the line.
func (d *Discipline) echoTyped(c byte) {
	if len(d.line()) == 0 {
		d.queueEcho(echoLineStart, 0)
	}
	d.echoKey(c)
}

func (d *Discipline) flushEchoes() {
	for ; len(d.echoes) > 0; d.echoes = d.echoes[1:] {
		kind, c := d.echoes[0]&^0xff, byte(d.echoes[0])
		if kind != echoLineStart && kind != echoStepBack && d.PrintRoom() == 0 {
			return
		}
		switch kind {
		case echoByte:
			d.print(c)
		case echoControl:
			d.output, d.column = append(d.output, '^', c^0x40), d.column+2
		case echoUnprocessed:
			d.output, d.column = append(d.output, c), d.column+1
		case echoLineStart:
			d.lineColumn = d.column
		case echoStepBack:
			d.column = max(d.column-1, 0)
		case echoFirstTabErased:
			c += byte(d.lineColumn)
			fallthrough
		case echoTabErased:
			for range tabWidth - c%tabWidth {
				d.output, d.column = append(d.output, '\b'), max(d.column-1, 0)
			}
		}
	}
}

// PrintRoom is how much the replica can write now, at most.
func (d *Discipline) PrintRoom() int {
	if d.stopped {
		return 0
	}
	return max(queueLimit-len(d.output), 0)
}

// Print takes as much of what the replica writes as there is room for.
func (d *Discipline) Print(text []byte) (taken int) {
	d.flushEchoes()
	if !d.out(linux.OPOST) {
		taken = min(len(text), d.PrintRoom())
		d.output = append(d.output, text[:taken]...)
		return taken
	}
	for ; taken < len(text) && d.PrintRoom() > 0; taken++ {
		d.print(text[taken])
	}
	return taken
}

func (d *Discipline) print(c byte) {
	switch {
	case !d.out(linux.OPOST):
	case c == '\n':
		if d.out(linux.ONLCR) {
			d.output = append(d.output, '\r')
		}
		if d.out(linux.ONLCR | linux.ONLRET) {
			d.column = 0
		}
		d.lineColumn = d.column
	case c == '\r':
		if d.out(linux.ONOCR) && d.column == 0 {
			return
		}
		if d.out(linux.OCRNL) {
			c = '\n'
		}
		if c == '\r' || d.out(linux.ONLRET) {
			d.column, d.lineColumn = 0, 0
		}
	case c == '\t':
		spaces := tabWidth - d.column%tabWidth
		if d.column += spaces; d.termios.OutputFlags&linux.TABDLY == linux.XTABS {
			d.output = append(d.output, "        "[:spaces]...)
			return
		}
	case c == '\b':
		d.column = max(d.column-1, 0)
	case !isControl(c):
		if d.out(linux.OLCUC) && isLower(c) {
			c -= 'a' - 'A'
		}
		if !d.isContinuation(c) {
			d.column++
		}
	}
	d.output = append(d.output, c)
}

// Send puts a flow control character in the output, even if that is stopped.
func (d *Discipline) Send(c byte) {
	if len(d.output) < queueLimit {
		d.output = append(d.output, c)
	}
}

// Printed is how many bytes the master can read.
func (d *Discipline) Printed() int { return len(d.output) }

// TakeOutput takes up to limit bytes for the master.
func (d *Discipline) TakeOutput(limit int) (text []byte) {
	n := min(limit, len(d.output))
	if text, d.output = d.output[:n:n], d.output[n:]; len(d.output) == 0 {
		d.output = nil
	}
	d.flushEchoes()
	return text
}
