package linedisc

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"pgregory.net/rapid"
)

// A hostTerminal is a pseudo-terminal of the host's, in packet mode.
type hostTerminal struct {
	t               rapid.TB
	master, replica int
}

func openHostTerminal(t rapid.TB) hostTerminal {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_NONBLOCK | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags, 0)
	h := hostTerminal{t: t, master: master}
	h.must(err, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), unix.IoctlSetPointerInt(master, unix.TIOCPKT, 1))
	number, err := unix.IoctlGetInt(master, unix.TIOCGPTN)
	h.must(err)
	h.replica, err = unix.Open(fmt.Sprint("/dev/pts/", number), flags, 0)
	h.must(err)
	return h
}

func (h hostTerminal) close() { h.must(unix.Close(h.replica), unix.Close(h.master)) }

func (h hostTerminal) must(errs ...error) {
	h.t.Helper()
	if err := errors.Join(errs...); err != nil {
		h.t.Fatal(err)
	}
}

// press uses TIOCSTI, because a write to the master is processed at some later time.
func (h hostTerminal) press(c byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(h.replica), unix.TIOCSTI, uintptr(unsafe.Pointer(&c))); errno != 0 {
		return errno
	}
	return nil
}

func (h hostTerminal) setTermios(settings linux.KernelTermios) {
	h.must(unix.IoctlSetTermios(h.replica, unix.TCSETS, &unix.Termios{
		Iflag: settings.InputFlags, Oflag: settings.OutputFlags, Cflag: settings.ControlFlags, Lflag: settings.LocalFlags, Cc: settings.ControlCharacters,
	}))
}

func (h hostTerminal) screen() (text []byte, status uint8) {
	for buffer := make([]byte, 4097); ; {
		n, err := unix.Read(h.master, buffer)
		if errors.Is(err, unix.EAGAIN) {
			return text, status
		}
		h.must(err)
		text, status = append(text, buffer[1:n]...), status|buffer[0]
	}
}

// read gives nil if a read would wait.
func (h hostTerminal) read(limit int) []byte {
	buffer := make([]byte, limit)
	n, err := unix.Read(h.replica, buffer)
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	h.must(err)
	return buffer[:n]
}

func needPresses(t *testing.T) {
	h := openHostTerminal(t)
	defer h.close()
	if err := h.press('a'); err != nil {
		t.Skipf("NOT TESTED: the host refuses TIOCSTI (%v); run this as root", err)
	}
}

// A pair is the same terminal twice.
type pair struct {
	host hostTerminal
	ours *Discipline
}

func (p pair) press(keys []byte) {
	for _, c := range keys {
		p.host.must(p.host.press(c))
		p.ours.Type([]byte{c})
		p.compare()
	}
}

func (p pair) read(limit int) {
	want, waits := p.host.read(limit), p.ours.Readable() == 0
	if got := p.ours.Read(limit); !bytes.Equal(got, want) || waits != (want == nil) {
		p.host.t.Fatalf("read %q (waiting: %v), and Linux %q (waiting: %v)", got, waits, want, want == nil)
	}
}

func (p pair) print(text []byte) {
	want, _ := unix.Write(p.host.replica, text)
	if got := p.ours.Print(text); got != max(want, 0) {
		p.host.t.Fatalf("it took %d bytes, and Linux %d", got, want)
	}
}

func (p pair) compare() {
	want, status := p.host.screen()
	if got := p.ours.TakeOutput(queueLimit); !bytes.Equal(got, want) || p.ours.Status() != status {
		p.host.t.Fatalf("the master got %q and the status %#x, and from Linux %q and %#x", got, p.ours.Status(), want, status)
	}
	p.ours.ClearStatus()
	if pending, err := unix.IoctlGetInt(p.host.replica, unix.TIOCINQ); err != nil || p.ours.Pending() != pending {
		p.host.t.Fatalf("%d bytes are pending, and in Linux %d (%v)", p.ours.Pending(), pending, err)
	}
}

func TestItBehavesAsTheHostsTerminals(t *testing.T) {
	needPresses(t)
	keys := rapid.SliceOfN(rapid.SampledFrom([]byte("aaZ_ 1;\t\t\r\n\b\x7f\x7f\x00\x02\x03\x04\x0f\x11\x12\x13\x15\x16\x17\x1a\x1c\x83\xc3\xa9\xd7\xe2\xff")), 1, 12)
	flip := func(t *rapid.T, word *uint32, flags ...uint32) {
		for _, flag := range rapid.SliceOfN(rapid.SampledFrom(flags), 0, 2).Draw(t, "flags") {
			*word ^= flag
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		p := pair{openHostTerminal(t), New()}
		defer p.host.close()
		press := func(t *rapid.T) { p.press(keys.Draw(t, "keys")) }
		t.Repeat(map[string]func(*rapid.T){
			"": func(*rapid.T) { p.compare() }, "type": press, "type more": press, "type still more": press,
			"read":  func(t *rapid.T) { p.read(rapid.IntRange(1, 12).Draw(t, "limit")) },
			"print": func(t *rapid.T) { p.print(keys.Draw(t, "text")) },
			"flags": func(t *rapid.T) {
				settings := p.ours.Termios()
				flip(t, &settings.InputFlags, linux.ISTRIP, linux.INLCR, linux.IGNCR, linux.ICRNL, linux.IUCLC, linux.IXON, linux.IXANY,
					linux.IXOFF, linux.IMAXBEL, linux.IUTF8, linux.PARMRK, linux.INPCK, linux.BRKINT)
				flip(t, &settings.OutputFlags, linux.OPOST, linux.OLCUC, linux.ONLCR, linux.OCRNL, linux.ONOCR, linux.ONLRET, linux.XTABS, linux.OFILL)
				flip(t, &settings.LocalFlags, linux.ISIG, linux.ICANON, linux.ECHO, linux.ECHOE, linux.ECHOK, linux.ECHONL, linux.NOFLSH,
					linux.ECHOCTL, linux.ECHOPRT, linux.ECHOKE, linux.IEXTEN, linux.EXTPROC, linux.XCASE, linux.FLUSHO)
				p.host.setTermios(settings)
				p.ours.SetTermios(settings)
			},
			"control character": func(t *rapid.T) {
				settings := p.ours.Termios()
				key := rapid.SampledFrom([]int{
					linux.VINTR, linux.VQUIT, linux.VERASE, linux.VKILL, linux.VEOF, linux.VSTART, linux.VSTOP,
					linux.VSUSP, linux.VEOL, linux.VREPRINT, linux.VWERASE, linux.VLNEXT, linux.VEOL2,
				}).Draw(t, "which")
				value := rapid.SampledFrom([]byte("\x00\x02\b;\xff")).Draw(t, "value")
				if value != disabled && bytes.IndexByte(settings.ControlCharacters[:], value) >= 0 {
					t.Skip("a key with two meanings has no defined one")
				}
				settings.ControlCharacters[key] = value
				p.host.setTermios(settings)
				p.ours.SetTermios(settings)
			},
			"flush or hold": func(t *rapid.T) {
				if rapid.Bool().Draw(t, "flush") {
					p.host.must(unix.IoctlSetInt(p.host.replica, unix.TCFLSH, unix.TCIFLUSH))
					p.ours.DiscardInput()
					return
				}
				action := rapid.SampledFrom([]int{unix.TCOOFF, unix.TCOON, unix.TCOON}).Draw(t, "action")
				p.host.must(unix.IoctlSetInt(p.host.replica, unix.TCXONC, action))
				p.ours.Hold(action == unix.TCOOFF)
				p.print([]byte(".")) // Linux keeps the echoes that were held until something else is printed.
			},
		})
	})
}

func TestInputThatNobodyReadsWaitsItsTurn(t *testing.T) {
	d := New()
	pasted := strings.Repeat("a line of text\n", 2000)
	d.Type([]byte(pasted + "\x13"))
	if d.PrintRoom() != 0 {
		t.Error("the stop key waits behind the input")
	}
	d.Type([]byte("\x11"))
	var read []byte
	for d.Readable() > 0 {
		read = append(read, d.Read(100)...)
	}
	if echoed := string(d.TakeOutput(queueLimit)); string(read) != pasted || echoed != strings.ReplaceAll(pasted, "\n", "\r\n") {
		t.Errorf("of %d bytes, %d were read and %d echoed", len(pasted), len(read), len(echoed))
	}
}

func TestAnOverlongLineIsCutAndStillEnds(t *testing.T) {
	d := New()
	d.Type([]byte(strings.Repeat("a", 5000) + "\nnext\n"))
	if got := string(d.Read(9000)) + string(d.Read(9000)); got != strings.Repeat("a", 4095)+"\nnext\n" {
		t.Errorf("got %d bytes that end in %q", len(got), got[len(got)-8:])
	}
}
