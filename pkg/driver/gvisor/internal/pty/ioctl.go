package pty

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/marshal/primitive"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// A request is a call of ioctl.
type request struct {
	task    *kernel.Task
	command uint32
	value   arch.SyscallArgument
}

func newRequest(ctx context.Context, args arch.SyscallArguments) request {
	return request{kernel.TaskFromContext(ctx), args[1].Uint(), args[2]}
}

func (r request) answer(value int32) error {
	_, err := primitive.CopyInt32Out(r.task, r.value.Pointer(), value)
	return err
}

func (r request) answerBool(value bool) error {
	if value {
		return r.answer(1)
	}
	return r.answer(0)
}

// take gives use the integer that the request points to.
func (r request) take(use func(int32)) error {
	var value int32
	_, err := primitive.CopyInt32In(r.task, r.value.Pointer(), &value)
	if err == nil {
		use(value)
	}
	return err
}

// changesTerminal says that a job in the background is stopped for making the request.
func (r request) changesTerminal() bool {
	switch r.command {
	case linux.TCFLSH, unix.TCXONC, linux.TCSBRK, linux.TCSBRKP, linux.TIOCSBRK, linux.TIOCCBRK, linux.TIOCSETD:
		return true
	}
	form, _ := settingForm(r.command)
	return form != nil
}

// ioctl serves the requests that mean the same at both ends.
func (f *file) ioctl(r request, at end) error {
	if form, flush := settingForm(r.command); form != nil {
		return f.setTermios(r, form, flush)
	}
	if form := gettingForm(r.command); form != nil {
		_, err := r.task.CopyOutBytes(r.value.Pointer(), form.encode(withLock(f.terminal, f.line.Termios)))
		return err
	}
	switch r.command {
	case linux.TIOCGWINSZ:
		size := withLock(f.terminal, func() linux.Winsize { return f.size })
		_, err := size.CopyOut(r.task, r.value.Pointer())
		return err
	case linux.TIOCSWINSZ:
		return f.resize(r)
	case linux.TIOCSCTTY:
		return f.control(r.task, r.value.Int() == 1, f.vfsfd.IsReadable())
	case linux.TIOCNOTTY:
		return f.disown(r.task)
	case linux.TIOCGPGRP, linux.TIOCGSID:
		return f.answerOwner(r, at)
	case linux.TIOCSPGRP:
		return f.setForeground(r)
	case linux.TIOCEXCL, linux.TIOCNXCL:
		f.change(func() { f.exclusive[at] = r.command == linux.TIOCEXCL })
		return nil
	case linux.TIOCGEXCL:
		return r.answerBool(withLock(f.terminal, func() bool { return f.exclusive[at] }))
	case unix.TIOCGLCKTRMIOS: // No setting is ever locked.
		_, err := r.task.CopyOutBytes(r.value.Pointer(), make([]byte, termios.size))
		return err
	case linux.TIOCGDEV:
		return r.answer(int32(f.tty.DeviceID()))
	case linux.TIOCOUTQ, linux.TIOCGETD: // What is written is at the other end at once, and the only discipline is number 0.
		return r.answer(0)
	case linux.TIOCSETD:
		other := false
		if err := r.take(func(discipline int32) { other = discipline != 0 }); err != nil || !other {
			return err
		}
		return linuxerr.EINVAL
	case linux.TCSBRK, linux.TCSBRKP, linux.TIOCSBRK, linux.TIOCCBRK: // There is nothing to drain, and no wire to break.
		return nil
	case unix.TIOCGSOFTCAR:
		return r.answerBool(withLock(f.terminal, f.line.Termios).ControlFlags&linux.CLOCAL != 0)
	case unix.TIOCSSOFTCAR:
		return r.take(f.setLocal)
	}
	return linuxerr.ENOTTY
}

func (t *terminal) setLocal(on int32) {
	t.change(func() {
		settings := t.line.Termios()
		if settings.ControlFlags &^= linux.CLOCAL; on != 0 {
			settings.ControlFlags |= linux.CLOCAL
		}
		t.line.SetTermios(settings)
	})
}

func (t *terminal) setTermios(r request, form *termiosForm, flush bool) error {
	data := make([]byte, form.size)
	if _, err := r.task.CopyInBytes(r.value.Pointer(), data); err != nil {
		return err
	}
	t.change(func() {
		if flush {
			t.line.DiscardInput()
		}
		t.line.SetTermios(form.decode(t.line.Termios(), data))
	})
	return nil
}

func (t *terminal) resize(r request) error {
	var size linux.Winsize
	if _, err := size.CopyIn(r.task, r.value.Pointer()); err != nil {
		return err
	}
	changed := false
	if t.change(func() { changed, t.size = t.size != size, size }); changed {
		t.signalForeground(linux.SIGWINCH)
	}
	return nil
}

// flush is tcflush, for an end that has these two ways to discard.
func (t *terminal) flush(r request, input, output func()) error {
	queue := r.value.Uint()
	if queue > linux.TCIOFLUSH {
		return linuxerr.EINVAL
	}
	t.change(func() {
		if queue != linux.TCOFLUSH {
			input()
		}
		if queue != linux.TCIFLUSH {
			output()
		}
	})
	return nil
}

// flow is tcflow, for an end that can hold what it writes and send the other a character.
func (t *terminal) flow(r request, hold func(bool), send func(byte)) (err error) {
	t.change(func() {
		key := linux.VSTART
		switch action := r.value.Uint(); action {
		case unix.TCOOFF, unix.TCOON:
			hold(action == unix.TCOOFF)
		case unix.TCIOFF:
			key = linux.VSTOP
			fallthrough
		case unix.TCION:
			if c := t.line.Termios().ControlCharacters[key]; c != 0 {
				send(c)
			}
		default:
			err = linuxerr.EINVAL
		}
	})
	return err
}
