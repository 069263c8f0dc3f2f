package network

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"sbx/internal/base/link"
)

func TestDialGuest(t *testing.T) {
	w := newWorld(t, nil)
	if _, err := w.stack.DialGuest(bounded(t), link.AgentPort); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("closed port: got %v", err)
	}
	w.serveInGuest(link.AgentPort, echo)
	conn, err := w.stack.DialGuest(bounded(t), link.AgentPort)
	check(t, err)
	roundTrip(t, conn, "hello")
	check(t, closeWrite(conn))
	if rest, err := io.ReadAll(conn); err != nil || len(rest) > 0 {
		t.Errorf("after a half-close: %q, %v", rest, err)
	}
	if got := w.stack.Traffic(); got != 0 {
		t.Errorf("the agent's bytes count as traffic: %d", got)
	}
}

func TestDialGuestRepeatsOneSYN(t *testing.T) {
	near, far := socketPair(t)
	defer far.Close()
	s, err := New(near, Config{})
	check(t, err)
	defer s.Close()
	go func() { _, _ = s.DialGuest(t.Context(), link.AgentPort) }()

	// Netstack alone sends seven in two minutes, each with a new timestamp.
	check(t, far.SetReadDeadline(time.Now().Add(testTimeout)))
	copies, frame := map[string]int{}, make([]byte, link.MaxFrame)
	for most := 0; most < 10; {
		n, err := far.Read(frame)
		check(t, err)
		copies[string(frame[:n])]++
		most = max(most, copies[string(frame[:n])])
	}
}

func TestDialGuestOpensOneConnectionToALateGuest(t *testing.T) {
	w := newWorld(t, nil)
	var accepted atomic.Int32
	w.serveInGuest(link.AgentPort, func(conn net.Conn) {
		accepted.Add(1)
		echo(conn)
	})
	w.deaf.Store(true)
	time.AfterFunc(10*minSYNInterval, func() { w.deaf.Store(false) })
	conn, err := w.stack.DialGuest(bounded(t), link.AgentPort)
	check(t, err)
	roundTrip(t, conn, "hello")
	if got := accepted.Load(); got != 1 {
		t.Errorf("the guest accepted %d connections", got)
	}
}

func TestRestoredGuest(t *testing.T) {
	w := newWorld(t, nil)
	w.serveTCP(server, echo)
	w.serveInGuest(link.AgentPort, echo)
	fromOnePort := func() {
		t.Helper()
		check(t, asError(w.stack.net.SetPortRange(40000, 40000)))
		conn, err := w.stack.DialGuest(bounded(t), link.AgentPort)
		check(t, err)
		roundTrip(t, conn, "hello")
	}
	fromOnePort()
	stale := w.mustDial("tcp", server)
	roundTrip(t, stale, "before")

	w.replaceStack()
	fromOnePort()
	// A late acknowledgement may have drawn the reset already.
	_, err := stale.Write([]byte("after"))
	if err == nil {
		_, err = io.ReadAll(stale)
	}
	if err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("a remembered connection got %v, want a reset", err)
	}
	roundTrip(t, w.mustDial("tcp", server), "anew")
}

func TestFrozenGuestHoldsNothingUp(t *testing.T) {
	near, far := socketPair(t)
	defer far.Close()
	s, err := New(near, Config{})
	check(t, err)
	for range 4096 { // more than the socket and the queue hold
		s.wire.Send(make([]byte, 1500))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.DialGuest(ctx, link.AgentPort); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}

	waiting := make(chan error)
	go func() {
		_, err := s.DialGuest(bounded(t), link.AgentPort)
		waiting <- err
	}()
	check(t, s.Close())
	check(t, s.Close())
	if err := <-waiting; !errors.Is(err, net.ErrClosed) {
		t.Errorf("a dial during Close got %v", err)
	}
}

func TestDialGuestEndsWithTheLink(t *testing.T) {
	near, far := socketPair(t)
	s, err := New(near, Config{})
	check(t, err)
	defer s.Close()
	far.Close()
	if _, err := s.DialGuest(bounded(t), link.AgentPort); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v, want net.ErrClosed", err)
	}
}

// BenchmarkFirstDial is the network's share of a resume.
func BenchmarkFirstDial(b *testing.B) {
	w := newWorld(b, nil)
	w.serveInGuest(link.AgentPort, func(net.Conn) {})
	for b.Loop() {
		w.replaceStack()
		conn, err := w.stack.DialGuest(b.Context(), link.AgentPort)
		check(b, err)
		conn.Close()
	}
}
