package kernelprobe

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// transferBytes is more than any of the streams here can hold.
const transferBytes = 2 << 20

var pattern = sync.OnceValue(func() []byte {
	data := make([]byte, transferBytes)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
})

// thirds cuts where no page or buffer ends.
func thirds(data []byte) [][]byte {
	return [][]byte{data[:1001], data[1001 : len(data)/2+7], nil, data[len(data)/2+7:]}
}

// readFull stops early if nothing comes for long, as after a write that was cut short.
func readFull(fd int, into []byte) []byte {
	for got := 0; got < len(into); {
		if poll(fd, unix.POLLIN, 30*time.Second).Revents == 0 {
			return into[:got]
		}
		got += must(unix.Read(fd, into[got:]))
	}
	return into
}

type mmsghdr struct {
	unix.Msghdr
	length uint32
	_      uint32
}

// manyMessages is sendmmsg or recvmmsg. It gives the bytes of all the messages that were counted.
func manyMessages(number uintptr, fd int, buffers [][]byte) (total int, err error) {
	headers := make([]mmsghdr, len(buffers))
	for i, buffer := range buffers {
		headers[i].Iov, headers[i].Iovlen = &unix.Iovec{Base: unsafe.SliceData(buffer), Len: uint64(len(buffer))}, 1
	}
	n, err := call(number, uintptr(fd), uintptr(unsafe.Pointer(&headers[0])), uintptr(len(headers)))
	for _, header := range headers[:max(n, 0)] {
		total += int(header.length)
	}
	return total, err
}

// transfers are the calls that block when they have moved a part of their data.
func transfers() map[string]func(waiter) error {
	data, calls := pattern(), map[string]func(waiter) error{}
	streams := map[string]func() (r, w int){
		"a pipe": pipe, "TCP": tcpPair,
		"a Unix socket": func() (int, int) { return socketPair(unix.SOCK_STREAM) },
		"a terminal": func() (int, int) {
			master, replica := openTerminal()
			setTermios(replica, raw)
			return master, replica
		},
	}
	sockets := []string{"TCP", "a Unix socket"}
	for name, send := range map[string]struct {
		to   []string
		send func(fd int) (int, error)
	}{
		"write":    {append(sockets, "a pipe", "a terminal"), func(fd int) (int, error) { return unix.Write(fd, data) }},
		"writev":   {append(sockets, "a pipe"), func(fd int) (int, error) { return unix.Writev(fd, thirds(data)) }},
		"pwritev2": {[]string{"a pipe"}, func(fd int) (int, error) { return unix.Pwritev2(fd, thirds(data), -1, 0) }},
		"sendto": {sockets, func(fd int) (int, error) {
			return call(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), transferBytes)
		}},
		"sendmsg":  {sockets, func(fd int) (int, error) { return unix.SendmsgBuffers(fd, thirds(data), nil, nil, 0) }},
		"sendmmsg": {sockets, func(fd int) (int, error) { return manyMessages(unix.SYS_SENDMMSG, fd, thirds(data)) }},
		"sendfile": {sockets, func(fd int) (int, error) { return unix.Sendfile(fd, scratchFile("", data), new(int64), transferBytes) }},
	} {
		for _, stream := range send.to {
			calls[name+" to "+stream] = func(w waiter) error {
				from, to := streams[stream]()
				var got []byte
				n, err := w.until(func() { got = readFull(from, make([]byte, transferBytes)) }, func() (int, error) { return send.send(to) })
				return errors.Join(gives(transferBytes)(n, err), same(got, data))
			}
		}
	}
	for name, receive := range map[string]func(fd int, into []byte) (int, error){
		"recvfrom": func(fd int, into []byte) (int, error) {
			n, _, err := unix.Recvfrom(fd, into, unix.MSG_WAITALL)
			return n, err
		},
		"recvmsg": func(fd int, into []byte) (int, error) {
			n, _, _, _, err := unix.RecvmsgBuffers(fd, thirds(into), nil, unix.MSG_WAITALL)
			return n, err
		},
	} {
		for _, stream := range sockets {
			calls[name+" of all from "+stream] = func(w waiter) error {
				const early, all = 2000, 9000
				from, to := streams[stream]()
				must(unix.Write(to, data[:early]))
				got := make([]byte, all)
				n, err := w.until(func() { must(unix.Write(to, data[early:all])) }, func() (int, error) { return receive(from, got) })
				return errors.Join(gives(all)(n, err), same(got, data[:all]))
			}
		}
	}
	calls["recvmmsg"] = func(w waiter) error {
		from, to := socketPair(unix.SOCK_DGRAM)
		must(unix.Write(to, data[:10]))
		got := make([]byte, 20)
		n, err := w.until(func() { must(unix.Write(to, data[10:20])) }, func() (int, error) {
			return manyMessages(unix.SYS_RECVMMSG, from, [][]byte{got[:10], got[10:]})
		})
		return errors.Join(gives(20)(n, err), same(got, data[:20]))
	}
	return calls
}

func same(got, want []byte) error {
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%d bytes arrived that are not the %d that were sent", len(got), len(want))
	}
	return nil
}

// busyCalls never block, but take long enough to be interrupted.
func busyCalls() map[string]func(waiter) error {
	const memory = "/dev/shm"
	copying := func(dir string, copyAll func(from, to int) (int, error)) func(waiter) error {
		return func(w waiter) error {
			from, to := scratchFile(dir, pattern()), scratchFile(dir, nil)
			return w.repeat(func() error {
				must(unix.Seek(to, 0, 0))
				return gives(transferBytes)(copyAll(from, to))
			})
		}
	}
	return map[string]func(waiter) error{
		"sendfile to a file": copying(memory, func(from, to int) (int, error) { return unix.Sendfile(to, from, new(int64), transferBytes) }),
		"copy_file_range": copying(memory, func(from, to int) (int, error) {
			return unix.CopyFileRange(from, new(int64), to, nil, transferBytes, 0)
		}),
		"fallocate": func(w waiter) error {
			fd := scratchFile(memory, nil)
			return w.repeat(func() error { return errors.Join(unix.Ftruncate(fd, 0), unix.Fallocate(fd, 0, 0, 8<<20)) })
		},
		"write amid signals": writeAmidSignals,
	}
}

// writeAmidSignals shows that a write which both a signal and a capture interrupt still counts what it has written.
func writeAmidSignals(w waiter) error {
	data, thread := pattern(), unix.Gettid()
	from, to := pipe()
	verdict := make(chan error)
	go func() {
		var err error
		for at, got := 0, make([]byte, 4096); ; at = (at + len(got)) % len(data) {
			if n := must(unix.Read(from, got[:1])); n == 0 {
				verdict <- err
				return
			}
			if readFull(from, got[1:]); err == nil {
				err = same(got, data[at:at+len(got)])
			}
			if at%(16*len(got)) == 0 {
				check(unix.Tgkill(unix.Getpid(), thread, unix.SIGURG)) // Go handles it, and does nothing.
				time.Sleep(time.Millisecond)
			}
		}
	}()
	err := w.repeat(func() error {
		for at := 0; at < len(data); {
			n, err := unix.Write(to, data[at:])
			if err != nil && !errors.Is(err, unix.EINTR) {
				return err
			}
			at += max(n, 0)
		}
		return nil
	})
	return errors.Join(err, unix.Close(to), <-verdict)
}
