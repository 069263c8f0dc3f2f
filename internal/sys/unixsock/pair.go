package unixsock

import (
	"errors"
	"net"
	"os"
)

// Pair makes a connected pair of stream sockets: one for this process, and
// one to pass to another and then close.
func Pair() (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := socketPair()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	if ours, err = Adopt(os.NewFile(uintptr(fds[0]), "socket")); err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

// Adopt turns f into a connection, and closes f.
func Adopt(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("not a Unix socket")
	}
	return unixConn, nil
}
