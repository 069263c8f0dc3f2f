package kernelprobe

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The operations on a futex that is private to the process.
const futexWait, futexWake = 128, 129

// A wait is a call that blocks for at most a time, and what ends it sooner.
type wait struct {
	call    func(limit time.Duration) (int, error)
	release func()
	// result is that of a call that was released, and expired the error of one that was not.
	result  int
	expired error
}

func timespec(limit time.Duration) *unix.Timespec {
	return new(unix.NsecToTimespec(int64(limit)))
}

func setTimeout(fd, option int, limit time.Duration) {
	check(unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, option, new(unix.NsecToTimeval(int64(limit)))))
}

func put(fd int) func() { return func() { must(unix.Write(fd, []byte("12345678"))) } }

// onInput waits for something to read in a pipe.
func onInput(result int, call func(fd int, limit time.Duration) (int, error)) func() wait {
	return func() wait {
		r, w := pipe()
		return wait{call: func(limit time.Duration) (int, error) { return call(r, limit) }, release: put(w), result: result}
	}
}

func epollOn(fd int) int {
	poller := must(unix.EpollCreate1(unix.EPOLL_CLOEXEC))
	check(unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	return poller
}

func onSocket(receive func(fd int, into []byte) (int, error)) func() wait {
	return func() wait {
		r, w := tcpPair()
		return wait{release: put(w), result: 8, expired: unix.EAGAIN, call: func(limit time.Duration) (int, error) {
			setTimeout(r, unix.SO_RCVTIMEO, limit)
			return receive(r, make([]byte, 8))
		}}
	}
}

func zero(_ int, err error) (int, error) { return 0, err }

// timedWaits each have a timeout.
func timedWaits() map[string]func() wait {
	return map[string]func() wait{
		"epoll_wait": onInput(1, func(fd int, limit time.Duration) (int, error) {
			return unix.EpollWait(epollOn(fd), make([]unix.EpollEvent, 1), int(limit.Milliseconds()))
		}),
		"epoll_pwait2": onInput(1, func(fd int, limit time.Duration) (int, error) {
			return call(unix.SYS_EPOLL_PWAIT2, uintptr(epollOn(fd)), uintptr(unsafe.Pointer(new(unix.EpollEvent))), 1,
				uintptr(unsafe.Pointer(timespec(limit))), uintptr(unsafe.Pointer(new(unix.Sigset_t))), 8)
		}),
		"ppoll": onInput(1, func(fd int, limit time.Duration) (int, error) {
			return unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timespec(limit), nil)
		}),
		"pselect": onInput(1, func(fd int, limit time.Duration) (int, error) {
			var set unix.FdSet
			set.Set(fd)
			return unix.Pselect(fd+1, &set, nil, nil, timespec(limit), nil)
		}),
		"read from a socket": onSocket(unix.Read),
		"recvmsg": onSocket(func(fd int, into []byte) (int, error) {
			n, _, _, _, err := unix.Recvmsg(fd, into, nil, 0)
			return n, err
		}),
		"accept": func() wait {
			listener, address := listenTCP()
			return wait{release: func() { dialTCP(address) }, expired: unix.EAGAIN, call: func(limit time.Duration) (int, error) {
				setTimeout(listener, unix.SO_RCVTIMEO, limit)
				return zero(call(unix.SYS_ACCEPT4, uintptr(listener)))
			}}
		},
		"semtimedop": func() wait {
			set := must(call(unix.SYS_SEMGET, unix.IPC_PRIVATE, 1, 0o600))
			change := func(by int16, limit time.Duration) (int, error) {
				return call(unix.SYS_SEMTIMEDOP, uintptr(set), uintptr(unsafe.Pointer(&[3]int16{1: by})), 1, uintptr(unsafe.Pointer(timespec(limit))))
			}
			return wait{release: func() { must(change(1, 0)) }, expired: unix.EAGAIN, call: func(limit time.Duration) (int, error) { return change(-1, limit) }}
		},
		"sigtimedwait": func() wait {
			thread, set := unix.Gettid(), &unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGUSR1 - 1)}}
			check(unix.PthreadSigmask(unix.SIG_BLOCK, set, nil))
			return wait{
				release: func() { check(unix.Tgkill(unix.Getpid(), thread, unix.SIGUSR1)) }, result: int(unix.SIGUSR1), expired: unix.EAGAIN,
				call: func(limit time.Duration) (int, error) {
					return call(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(set)), 0, uintptr(unsafe.Pointer(timespec(limit))), 8)
				},
			}
		},
		"futex": func() wait {
			word := new(uint32)
			return wait{
				release: func() {
					for must(call(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1)) == 0 {
						time.Sleep(10 * time.Millisecond)
					}
				},
				expired: unix.ETIMEDOUT,
				call: func(limit time.Duration) (int, error) {
					return call(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, 0, uintptr(unsafe.Pointer(timespec(limit))))
				},
			}
		},
	}
}

// timeouts must run out, neither early nor never, however many captures there are.
func timeouts() map[string]func(waiter) error {
	const limit = 2 * time.Second
	waits := timedWaits()
	waits["nanosleep"] = func() wait {
		return wait{call: func(limit time.Duration) (int, error) { return 0, unix.Nanosleep(timespec(limit), nil) }}
	}
	waits["io_getevents"] = func() wait {
		context := new(uint64)
		must(call(unix.SYS_IO_SETUP, 1, uintptr(unsafe.Pointer(context))))
		return wait{call: func(limit time.Duration) (int, error) {
			return call(unix.SYS_IO_GETEVENTS, uintptr(*context), 1, 1, uintptr(unsafe.Pointer(new([4]uint64))), uintptr(unsafe.Pointer(timespec(limit))))
		}}
	}
	waits["read from a terminal"] = func() wait {
		_, replica := openTerminal()
		return wait{call: func(limit time.Duration) (int, error) {
			setTermios(replica, func(t *unix.Termios) {
				t.Lflag, t.Cc[unix.VMIN], t.Cc[unix.VTIME] = 0, 0, byte(limit.Milliseconds()/100)
			})
			return unix.Read(replica, make([]byte, 1))
		}}
	}
	calls := map[string]func(waiter) error{}
	for name, prepare := range waits {
		calls["the timeout of "+name] = func(w waiter) error {
			wait := prepare()
			w.entered()
			start := time.Now()
			n, err := wait.call(limit)
			// Linux counts some timeouts in ticks.
			if waited := time.Since(start); n > 0 || !errors.Is(err, wait.expired) || waited < limit*9/10 {
				return fmt.Errorf("got %d and the error %v after %v", n, err, waited) //nolint:errorlint // there may be none
			}
			return nil
		}
	}
	return calls
}

// waits are the calls that block before they have done anything.
func waits() map[string]func(waiter) error {
	calls := map[string]func(waiter) error{
		"read from a pipe": func(w waiter) error {
			from, to := pipe()
			return gives(8)(w.until(put(to), func() (int, error) { return unix.Read(from, make([]byte, 8)) }))
		},
		"splice": func(w waiter) error {
			from, to := pipe()
			return gives(8)(w.until(put(to), func() (int, error) {
				n, err := unix.Splice(from, nil, scratchFile("", nil), nil, 8, 0)
				return int(n), err
			}))
		},
		"read of several bytes from a terminal": func(w waiter) error {
			master, replica := openTerminal()
			setTermios(replica, func(t *unix.Termios) { t.Lflag, t.Cc[unix.VMIN] = 0, 9 })
			must(unix.Write(master, []byte("0")))
			return gives(9)(w.until(put(master), func() (int, error) { return unix.Read(replica, make([]byte, 9)) }))
		},
		"msgrcv": func(w waiter) error {
			queue, message := uintptr(must(call(unix.SYS_MSGGET, unix.IPC_PRIVATE, 0o600))), &[2]int64{1}
			return gives(8)(w.until(
				func() { must(call(unix.SYS_MSGSND, queue, uintptr(unsafe.Pointer(message)), 8)) },
				func() (int, error) { return call(unix.SYS_MSGRCV, queue, uintptr(unsafe.Pointer(new([2]int64))), 8) }))
		},
		"flock": func(w waiter) error {
			path := must(os.MkdirTemp("", "lock"))
			first, second := must(unix.Open(path, unix.O_CLOEXEC, 0)), must(unix.Open(path, unix.O_CLOEXEC, 0))
			check(unix.Flock(first, unix.LOCK_EX))
			return gives(0)(w.until(func() { check(unix.Flock(first, unix.LOCK_UN)) }, func() (int, error) { return 0, unix.Flock(second, unix.LOCK_EX) }))
		},
		"wait4": func(w waiter) error {
			child := exec.Command("cat")
			input := must(child.StdinPipe())
			check(child.Start())
			return gives(child.Process.Pid)(w.until(func() { input.Close() }, func() (int, error) { return unix.Wait4(child.Process.Pid, nil, 0, nil) }))
		},
	}
	for _, dir := range []string{"/tmp", "/dev/shm"} {
		calls["open of a FIFO in "+dir] = func(w waiter) error {
			path := filepath.Join(must(os.MkdirTemp(dir, "fifo")), "fifo")
			check(unix.Mkfifo(path, 0o600))
			open := func(mode int) (int, error) { return zero(unix.Open(path, mode|unix.O_CLOEXEC, 0)) }
			return gives(0)(w.until(func() { must(open(unix.O_RDWR)) }, func() (int, error) { return open(unix.O_RDONLY) }))
		}
	}
	for name, prepare := range timedWaits() {
		calls[name] = func(w waiter) error {
			wait := prepare()
			return gives(wait.result)(w.until(wait.release, func() (int, error) { return wait.call(time.Hour) }))
		}
	}
	return calls
}
