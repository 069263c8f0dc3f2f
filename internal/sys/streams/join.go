package streams

import (
	"io"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Stream can end one direction and go on with the other.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// A Socket is a Stream of the kernel's.
type Socket interface {
	Stream
	syscall.Conn
}

// Join copies both ways, passing half-closes on, and closes both when both
// directions have ended or the client has gone altogether.
func Join(client Socket, guest Stream) {
	sent, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		err := Copy(guest, client)
		_ = guest.CloseWrite()
		close(sent)
		// A server need not close when its input ends, and would then keep its workspace awake.
		if err == nil && awaitHangUp(client) {
			guest.Close()
		}
	}()
	if Copy(client, guest) == nil {
		_ = client.CloseWrite()
	} else {
		client.Close()
		guest.Close()
	}
	<-sent
	client.Close()
	guest.Close()
	<-watched
}

// awaitHangUp returns true once the peer of a socket that has been read to its
// end can no longer read either. Only Linux tells that from a half-close.
func awaitHangUp(socket syscall.Conn) bool {
	raw, err := socket.SyscallConn()
	return runtime.GOOS == "linux" && err == nil && raw.Read(func(fd uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, 0)
		return n > 0
	}) == nil
}
