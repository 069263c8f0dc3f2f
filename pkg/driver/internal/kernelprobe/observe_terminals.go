package kernelprobe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A pty is both ends of a terminal. Every key and flag is held against the
// host by the tests of the line discipline itself, so these are about its files.
type pty struct{ master, replica int }

func onTerminal(observe func(pty) string) observation {
	return func() string {
		var p pty
		p.master, p.replica = openTerminal()
		return observe(p)
	}
}

// press types keys, and waits until the terminal has dealt with them all, which Linux does in the background.
func (p pty) press(keys, echo string) string {
	check(write(p.master, keys))
	return readUntil(p.master, echo)
}

func (p pty) timed(least, tenths byte) {
	setTermios(p.replica, func(t *unix.Termios) { t.Lflag, t.Cc[unix.VMIN], t.Cc[unix.VTIME] = unix.ECHO, least, tenths })
}

// waited says whether a read lasted as long as a timeout. A busy machine can only make it longer.
func (p pty) waited(limit int, timeout time.Duration) string {
	start := time.Now()
	return say(read(p.replica, limit), time.Since(start) >= timeout*8/10)
}

// closeAndWait gives the terminal time, since a child that another observation starts holds it until its exec.
func closeAndWait(fd, other int) {
	check(unix.Close(fd))
	poll(other, 0, 30*time.Second)
}

func terminals() map[string]observation {
	all := map[string]observation{}
	for name, observe := range map[string]func(pty) string{
		"editing": func(p pty) string {
			return say(p.press("junk\x15one\ttwo\x17\x7fx\x16\x03\x12\r", "^C\r\n"), read(p.replica, 99))
		},
		"lines are read one at a time": func(p pty) string {
			p.press("one\rtwo\x04\x04three\r", "three\r\n")
			return say(read(p.replica, 99), read(p.replica, 2), read(p.replica, 99), read(p.replica, 99), read(p.replica, 0), read(p.replica, 99))
		},
		"a signal key leaves nothing behind": func(p pty) string {
			return say(p.press("half", "half"), p.press("\x03", "^C"), p.press("ok\r", "\n"), read(p.replica, 99))
		},
		"raw mode": func(p pty) string {
			setTermios(p.replica, raw)
			keys := "\x00\x03\x04\r\n\x11\x13\x1a\x1c\x7f\xff"
			return say(write(p.master, keys), readUntil(p.replica, "\xff"), write(p.replica, keys), readUntil(p.master, "\xff"))
		},
		"an overlong line": func(p pty) string {
			setTermios(p.replica, func(t *unix.Termios) { t.Lflag &^= unix.ECHO })
			return say(write(p.master, strings.Repeat("a", 5000)+"\r"), len(read(p.replica, 9000)))
		},
		"a long paste": func(p pty) string {
			setTermios(p.replica, raw)
			go func() { check(write(p.master, string(pattern()[:300_000]))) }()
			return say(bytes.Equal(readFull(p.replica, make([]byte, 300_000)), pattern()[:300_000]))
		},
		"the stop key": func(p pty) string {
			check(errors.Join(unix.SetNonblock(p.replica, true), write(p.master, "\x13")))
			eventually(func() bool { return strings.HasSuffix(events(p.replica), "=0x0") })
			return say(write(p.replica, "held"), p.press("a\x11", "a"), write(p.replica, "free"), readUntil(p.master, "free"))
		},
		"a full terminal": func(p pty) string {
			check(unix.SetNonblock(p.replica, true))
			eventually(func() bool { return write(p.replica, strings.Repeat("a", 4096)) != nil })
			return say(unix.IoctlSetInt(p.master, unix.TCFLSH, unix.TCIFLUSH), write(p.replica, "b"))
		},
		"a read that does not wait": func(p pty) string {
			p.timed(0, 0)
			return say(read(p.replica, 9), p.press("ab", "b"), read(p.replica, 9))
		},
		"a read with a timeout": func(p pty) string {
			p.timed(0, 2)
			return say(p.waited(9, 200*time.Millisecond), p.press("ab", "b"), read(p.replica, 9))
		},
		"a read with a timeout between bytes": func(p pty) string {
			p.timed(4, 2)
			return say(p.press("ab", "b"), events(p.replica), p.waited(9, 200*time.Millisecond), p.press("cdefg", "g"), read(p.replica, 9))
		},
		"a read of several bytes": func(p pty) string {
			p.timed(4, 0)
			seen := say(p.press("abc", "c"), events(p.replica), read(p.replica, 2))
			time.AfterFunc(50*time.Millisecond, func() { check(write(p.master, "def")) })
			return say(seen, read(p.replica, 9))
		},
		"reads that must not block": func(p pty) string {
			check(errors.Join(unix.SetNonblock(p.replica, true), unix.SetNonblock(p.master, true)))
			seen := say(read(p.master, 9), p.press("ab", "b"), read(p.replica, 9), events(p.replica), events(p.master))
			p.timed(4, 9)
			return say(seen, read(p.replica, 9), read(p.replica, 9))
		},
		"discarding input": func(p pty) string {
			p.press("one\r", "\n")
			check(unix.IoctlSetTermios(p.replica, unix.TCSETSF, must(unix.IoctlGetTermios(p.replica, unix.TCGETS))))
			return say(events(p.replica), p.press("two\r", "\n"), events(p.replica), unix.IoctlSetInt(p.replica, unix.TCFLSH, unix.TCIFLUSH), events(p.replica))
		},
		"packet mode": func(p pty) string {
			check(unix.IoctlSetPointerInt(p.master, unix.TIOCPKT, 1))
			seen := say(unix.IoctlSetInt(p.replica, unix.TCFLSH, unix.TCIOFLUSH), events(p.master), read(p.master, 9))
			setTermios(p.replica, raw)
			return say(seen, read(p.master, 9), write(p.replica, "text"), read(p.master, 9))
		},
		"flow characters": func(p pty) string {
			return say(unix.IoctlSetInt(p.replica, unix.TCXONC, unix.TCIOFF), unix.IoctlSetInt(p.replica, unix.TCXONC, unix.TCION), readUntil(p.master, "\x11"))
		},
		"the replica is closed, and opened again": func(p pty) string {
			check(write(p.replica, "last"))
			closeAndWait(p.replica, p.master)
			seen := say(read(p.master, 9), read(p.master, 9), events(p.master))
			must(unix.Open(replicaPath(p.master), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0))
			return say(seen, events(p.master))
		},
		"the master is closed": func(p pty) string {
			path := replicaPath(p.master)
			p.press("unread\r", "\n")
			closeAndWait(p.master, p.replica)
			_, err := unix.IoctlGetTermios(p.replica, unix.TCGETS)
			eventually(func() bool { return unix.Access(path, unix.F_OK) != nil })
			return say(read(p.replica, 9), write(p.replica, "a"), err, events(p.replica))
		},
		"the master is closed under a reader": func(p pty) string {
			time.AfterFunc(50*time.Millisecond, func() { unix.Close(p.master) })
			n, _ := unix.Read(p.replica, make([]byte, 9)) // Linux gives 0 or EIO, as the race goes.
			return say(n <= 0)
		},
		"names": func(p pty) string {
			var byName, byFile unix.Stat_t
			path := replicaPath(p.master)
			check(errors.Join(unix.Stat(path, &byName), unix.Fstat(p.replica, &byFile)))
			peer := must(call(unix.SYS_IOCTL, uintptr(p.master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC))
			_, err := unix.Seek(p.replica, 0, 0)
			return say(byName.Ino == byFile.Ino, unix.Major(byFile.Rdev), int(byFile.Uid) == os.Getuid(), must(os.Readlink(fmt.Sprint("/proc/self/fd/", peer))) == path, err)
		},
		"a locked replica": func(p pty) string {
			check(unix.IoctlSetPointerInt(p.master, unix.TIOCSPTLCK, 1))
			_, err := unix.Open(replicaPath(p.master), unix.O_RDWR|unix.O_NOCTTY, 0)
			return say(err)
		},
		"an edge-triggered epoll": func(p pty) string {
			poller := must(unix.EpollCreate1(unix.EPOLL_CLOEXEC))
			check(unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, p.master, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}))
			next := func(limit time.Duration) int {
				poll(poller, unix.POLLIN, limit)
				return must(unix.EpollWait(poller, make([]unix.EpollEvent, 1), 0))
			}
			return say(next(0), write(p.replica, "a"), next(time.Minute), next(0), write(p.replica, "b"), next(time.Minute))
		},
		"speeds": func(p pty) string {
			setTermios(p.replica, func(t *unix.Termios) { t.Cflag = unix.B115200 | unix.B9600<<unix.IBSHIFT | unix.CS7 | unix.PARENB })
			first := *must(unix.IoctlGetTermios(p.master, unix.TCGETS2))
			check(unix.IoctlSetTermios(p.replica, unix.TCSETS2, &unix.Termios{Cflag: unix.BOTHER, Ospeed: 12345}))
			return say(first, *must(unix.IoctlGetTermios(p.master, unix.TCGETS2)))
		},
	} {
		all["terminal: "+name] = onTerminal(observe)
	}
	return all
}

// terminalRequests makes each ioctl of a terminal at each end, and notes the answer and the settings afterwards.
func terminalRequests() map[string]observation {
	all := map[string]observation{}
	ask := func(fd int, request, argument uintptr, byValue bool) string {
		buffer := binary.NativeEndian.AppendUint32(nil, uint32(argument))
		buffer = append(buffer, make([]byte, 60)...)
		if byValue {
			_, err := call(unix.SYS_IOCTL, uintptr(fd), request, argument)
			return say(err)
		}
		_, err := call(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&buffer[0])))
		return say(err, fmt.Sprintf("%x", bytes.TrimRight(buffer, "\x00")))
	}
	type request struct{ number, argument uintptr }
	for byValue, requests := range map[bool]map[string]request{
		true: {
			"TCSBRK": {unix.TCSBRK, 1}, "TCSBRKP": {unix.TCSBRKP, 0}, "TIOCSBRK": {unix.TIOCSBRK, 0}, "TIOCCBRK": {unix.TIOCCBRK, 0},
			"TCXONC": {unix.TCXONC, unix.TCOOFF}, "TCXONC of nothing": {unix.TCXONC, 9}, "TCFLSH": {unix.TCFLSH, 2}, "TCFLSH of nothing": {unix.TCFLSH, 9},
			"TIOCEXCL": {unix.TIOCEXCL, 0}, "TIOCNXCL": {unix.TIOCNXCL, 0}, "TIOCNOTTY": {unix.TIOCNOTTY, 0},
			"TIOCSIG": {unix.TIOCSIG, uintptr(unix.SIGINT)}, "TIOCSIG of SIGKILL": {unix.TIOCSIG, uintptr(unix.SIGKILL)},
			"TCGETS to nowhere": {unix.TCGETS, 0}, "TCSETS from nowhere": {unix.TCSETS, 0},
		},
		false: {
			"TCGETS": {unix.TCGETS, 0}, "TCSETS": {unix.TCSETS, 5}, "TCSETSW": {unix.TCSETSW, 5}, "TCSETSF": {unix.TCSETSF, 5},
			"TCGETS2": {unix.TCGETS2, 0}, "TCSETS2": {unix.TCSETS2, 5}, "TCSETSW2": {unix.TCSETSW2, 5}, "TCSETSF2": {unix.TCSETSF2, 5},
			"TCGETA": {unix.TCGETA, 0}, "TCSETA": {unix.TCSETA, 5}, "TCSETAW": {unix.TCSETAW, 5}, "TCSETAF": {unix.TCSETAF, 5},
			"TIOCGWINSZ": {unix.TIOCGWINSZ, 0}, "TIOCSWINSZ": {unix.TIOCSWINSZ, 0x500018}, "TIOCINQ": {unix.TIOCINQ, 7}, "TIOCOUTQ": {unix.TIOCOUTQ, 7},
			"TIOCGPGRP": {unix.TIOCGPGRP, 7}, "TIOCSPGRP": {unix.TIOCSPGRP, 1}, "TIOCGSID": {unix.TIOCGSID, 7},
			"TIOCGETD": {unix.TIOCGETD, 7}, "TIOCSETD": {unix.TIOCSETD, 0}, "TIOCSETD of nothing": {unix.TIOCSETD, 99},
			"TIOCPKT": {unix.TIOCPKT, 1}, "TIOCGPKT": {unix.TIOCGPKT, 7}, "TIOCGPTLCK": {unix.TIOCGPTLCK, 7}, "TIOCSPTLCK": {unix.TIOCSPTLCK, 1},
			"TIOCGSOFTCAR": {unix.TIOCGSOFTCAR, 7}, "TIOCSSOFTCAR": {unix.TIOCSSOFTCAR, 1}, "TIOCGEXCL": {unix.TIOCGEXCL, 7},
			"TIOCMGET": {unix.TIOCMGET, 0}, "TIOCMSET": {unix.TIOCMSET, 0}, "TIOCGSERIAL": {unix.TIOCGSERIAL, 0},
			"TIOCGLCKTRMIOS": {unix.TIOCGLCKTRMIOS, 7},
		},
	} {
		for name, r := range requests {
			all["terminal: "+name] = func() (seen string) {
				for _, atMaster := range []bool{true, false} {
					master, replica := openTerminal()
					fd := replica
					if atMaster {
						fd = master
					}
					seen += say(ask(fd, r.number, r.argument, byValue), ask(replica, unix.TCGETS2, 0, false), ask(master, unix.TIOCGWINSZ, 0, false),
						ask(fd, unix.TIOCGEXCL, 7, false), events(fd), "; ")
					check(errors.Join(unix.Close(master), unix.Close(replica)))
				}
				return seen
			}
		}
	}
	return all
}
