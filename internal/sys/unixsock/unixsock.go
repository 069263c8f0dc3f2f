// Package unixsock opens Unix sockets at paths of any length. A socket address
// holds 107 bytes, so a longer path is reached through a descriptor of its directory.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

const maxAddress = 103 // the least of the systems that the client runs on

// Listen replaces any socket at path, so the caller must hold the lock that
// guards it. Closing the listener leaves the file, which by then may be a successor's.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return at(path, func(address string) (*net.UnixListener, error) {
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
		if err == nil {
			l.SetUnlinkOnClose(false)
		}
		return l, err
	})
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (*net.UnixConn, error) {
	return at(path, func(address string) (*net.UnixConn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
		if err != nil {
			return nil, err
		}
		_ = conn.(*net.UnixConn).SetWriteBuffer(1 << 20) // An upload then waits for the reader less often.
		return conn.(*net.UnixConn), nil
	})
}

// Absent reports whether an error from Dial means that nobody is listening.
func Absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

func at[T any](path string, open func(address string) (*T, error)) (*T, error) {
	if len(path) <= maxAddress {
		return open(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return open(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
