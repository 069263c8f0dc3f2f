// Package linedisc is the line discipline of a pseudo-terminal: what happens to
// bytes between its master and its replica. It behaves as Linux's does, and its
// tests hold it against the host's. It knows nothing of processes or waiting.
package linedisc

import (
	"slices"

	"gvisor.dev/gvisor/pkg/abi/linux"
)

const (
	// inputLimit is the most that a reader can be given at once. A line has one more place, for its end.
	inputLimit = 4095
	// queueLimit bounds what each end can write while the other reads nothing.
	queueLimit = 64 << 10

	// endOfLine marks the last byte of a line in the input.
	endOfLine = 1 << 8
	// endOfFile ends a line and is not a part of it.
	endOfFile = endOfLine | disabled
	// disabled is the value of a control character that no key gives.
	disabled = 0
)

// A Discipline is the state of one terminal. It is not safe for concurrent use.
type Discipline struct {
	termios linux.KernelTermios

	// typed is what the master has written and the input has no room for yet.
	typed []byte
	// input is whole lines up to lineStart, and then the line that is being edited.
	input     []uint16
	lineStart int
	// literal follows the key that quotes the next, and erasing is between the marks of ECHOPRT.
	literal, erasing bool

	// echoes wait here while the output is stopped or full.
	echoes []uint16
	output []byte
	// column is where the cursor is, and lineColumn where the line that is being edited began.
	column, lineColumn int
	// stopped is set by the stop key, and held by tcflow, which no key undoes.
	stopped, held bool

	// status is what has happened since the master last heard, in packet mode.
	status  uint8
	signals []linux.Signal
}

// New gives a terminal the settings that Linux starts one with.
func New() *Discipline {
	d := &Discipline{termios: linux.DefaultReplicaTermios}
	d.termios.InputSpeed, d.termios.OutputSpeed = 38400, 38400
	return d
}

func (d *Discipline) in(flag uint32) bool    { return d.termios.InputFlags&flag != 0 }
func (d *Discipline) out(flag uint32) bool   { return d.termios.OutputFlags&flag != 0 }
func (d *Discipline) local(flag uint32) bool { return d.termios.LocalFlags&flag != 0 }

// is says that c is the given control character.
func (d *Discipline) is(c byte, key int) bool {
	return c != disabled && c == d.termios.ControlCharacters[key]
}

// Canonical says that reads are of lines.
func (d *Discipline) Canonical() bool { return d.local(linux.ICANON) && !d.local(linux.EXTPROC) }

func (d *Discipline) Termios() linux.KernelTermios { return d.termios }

func (d *Discipline) SetTermios(settings linux.KernelTermios) {
	hadFlow, hadUsualFlow := d.in(linux.IXON), d.usualFlow()
	changed := d.termios.LocalFlags ^ settings.LocalFlags
	// A pseudo-terminal has no wire.
	settings.ControlFlags = settings.ControlFlags&^(linux.CSIZE|linux.PARENB) | linux.CS8 | linux.CREAD
	d.termios = settings
	if changed&(linux.ICANON|linux.EXTPROC) != 0 {
		d.forgetLines()
	}
	if hadFlow && !d.in(linux.IXON) {
		d.start()
	}
	if usual := d.usualFlow(); usual && !hadUsualFlow {
		d.report(linux.TIOCPKT_DOSTOP, linux.TIOCPKT_NOSTOP)
	} else if hadUsualFlow && !usual {
		d.report(linux.TIOCPKT_NOSTOP, linux.TIOCPKT_DOSTOP)
	}
	if d.local(linux.EXTPROC) || changed&linux.EXTPROC != 0 {
		d.report(linux.TIOCPKT_IOCTL, 0)
	}
	d.admit()
}

// forgetLines makes all the input one line, which can be read at once.
func (d *Discipline) forgetLines() {
	for i := range d.input {
		d.input[i] &^= endOfLine
	}
	if d.lineStart, d.literal, d.erasing = 0, false, false; d.Canonical() && len(d.input) > 0 {
		d.lineStart = len(d.input)
		d.input[d.lineStart-1] |= endOfLine
	}
}

func (d *Discipline) usualFlow() bool {
	return d.in(linux.IXON) && d.is('S'-'@', linux.VSTOP) && d.is('Q'-'@', linux.VSTART)
}

func (d *Discipline) report(set, unset uint8) { d.status = d.status&^unset | set }

// Status gives the TIOCPKT bits that are waiting for the master.
func (d *Discipline) Status() uint8 { return d.status }

func (d *Discipline) ClearStatus() { d.status = 0 }

// TakeSignals gives what keys have asked for, for the job in the foreground.
func (d *Discipline) TakeSignals() (signals []linux.Signal) {
	signals, d.signals = d.signals, nil
	return signals
}

// Hold stops the output until it is called with false.
func (d *Discipline) Hold(hold bool) {
	if hold == d.held {
		return
	}
	if d.held = hold; hold {
		d.stop()
	} else {
		d.start()
		d.flushEchoes()
	}
}

func (d *Discipline) stop() {
	if !d.stopped {
		d.stopped = true
		d.report(linux.TIOCPKT_STOP, linux.TIOCPKT_START)
	}
}

func (d *Discipline) start() {
	if d.stopped && !d.held {
		d.stopped = false
		d.report(linux.TIOCPKT_START, linux.TIOCPKT_STOP)
	}
}

// DiscardInput drops what the replica has not read.
func (d *Discipline) DiscardInput() {
	d.DiscardTyped()
	d.forgetInput()
}

func (d *Discipline) forgetInput() {
	d.input, d.lineStart, d.erasing = nil, 0, false
	d.report(linux.TIOCPKT_FLUSHREAD, 0)
}

// DiscardTyped drops what the master has written that is still on its way.
func (d *Discipline) DiscardTyped() { d.typed = nil }

// DiscardOutput drops what the replica has written that is still on its way. The front of it has arrived.
func (d *Discipline) DiscardOutput() {
	d.output = slices.Clip(d.output[:min(len(d.output), inputLimit)])
	d.report(linux.TIOCPKT_FLUSHWRITE, 0)
}
