package network

import (
	"errors"
	"net"
	"syscall"
	"testing"
)

func TestListen(t *testing.T) {
	w := newWorld(t, nil)
	l, err := w.stack.Listen(9418)
	check(t, err)
	serve(t, l, echo)
	conn := w.mustDial("tcp", l.Addr().String())
	roundTrip(t, conn, "hello")
	for _, taken := range []uint16{9418, proxyPort} {
		if _, err := w.stack.Listen(taken); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("port %d: got %v", taken, err)
		}
	}

	check(t, l.Close())
	roundTrip(t, conn, "still open")
	if _, err := w.dial(bounded(t), "tcp", l.Addr().String()); err == nil {
		t.Error("the closed port took a connection")
	}
	l, err = w.stack.Listen(9418)
	check(t, err)
	check(t, w.stack.Close())
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("after the stack's end: %v", err)
	}
}
