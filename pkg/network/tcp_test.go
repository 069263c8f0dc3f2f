package network

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"syscall"
	"testing"

	"sbx/pkg/api"
)

const server = "203.0.113.1:80"

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestBytesCrossIntactAndAreCounted(t *testing.T) {
	w := newWorld(t, nil)
	w.serveTCP(server, echo)
	conn, sent := w.mustDial("tcp", server), noise(8<<20)
	go func() {
		_, _ = conn.Write(sent)
		_ = closeWrite(conn)
	}()
	got, err := io.ReadAll(conn)
	check(t, err)
	if !bytes.Equal(got, sent) {
		t.Fatalf("got %d bytes that differ from the %d sent", len(got), len(sent))
	}
	if got := w.stack.Traffic(); got != 2*uint64(len(sent)) {
		t.Errorf("Traffic() = %d, want %d", got, 2*len(sent))
	}
	eventually(t, "the connection is released", func() bool { return w.stack.connections.Load() == 0 })
}

func TestGuestMayWriteAfterServerHalfCloses(t *testing.T) {
	w := newWorld(t, nil)
	received := make(chan []byte, 1)
	w.serveTCP(server, func(conn net.Conn) {
		_ = closeWrite(conn)
		data, _ := io.ReadAll(conn)
		received <- data
	})
	conn, sent := w.mustDial("tcp", server), noise(4<<20)
	_, err := io.ReadAll(conn)
	check(t, err)
	_, err = conn.Write(sent)
	check(t, err)
	check(t, conn.Close())
	if got := <-received; !bytes.Equal(got, sent) {
		t.Fatalf("the server got %d of %d bytes", len(got), len(sent))
	}
	eventually(t, "the connection is released", func() bool { return w.stack.connections.Load() == 0 })
}

func TestServerResetIsNotAnEndOfFile(t *testing.T) {
	w := newWorld(t, nil)
	w.serveTCP(server, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.(*net.TCPConn).SetLinger(0)
	})
	conn := w.mustDial("tcp", server)
	_, err := conn.Write([]byte("x"))
	check(t, err)
	if _, err := io.ReadAll(conn); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Fatalf("got %v, want a reset", err)
	}
}

func TestGuestResetReachesServer(t *testing.T) {
	w := newWorld(t, nil)
	ended := make(chan error, 1)
	w.serveTCP(server, func(conn net.Conn) {
		_, err := io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
		ended <- err
	})
	roundTrip(t, w.mustDial("tcp", server), "hello")
	for _, endpoint := range w.guest.RegisteredEndpoints() {
		endpoint.Abort()
	}
	if err := <-ended; !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("the server got %v, want a reset", err)
	}
	eventually(t, "the connection is released", func() bool { return w.stack.connections.Load() == 0 })
}

func TestRefusedAndDeniedConnectionsAreReset(t *testing.T) {
	w := newWorld(t, nil)
	for _, address := range []string{server, hostAddr + ":22", "198.19.255.1:22", "198.19.255.3:53"} {
		if _, err := w.dial(bounded(t), "tcp", address); err == nil || !strings.Contains(err.Error(), "refused") {
			t.Errorf("%s: got %v, want a refusal", address, err)
		}
	}
	if got := w.dials(); got != "[tcp "+server+"]" {
		t.Errorf("dialled %s, want only %s", got, server)
	}
}

func TestConnectionLimit(t *testing.T) {
	w := newWorld(t, nil)
	w.serveTCP(server, echo)
	w.serveInGuest(80, echo)
	w.enforce(api.Egress{MaxConnections: 1})
	last := w.mustDial("tcp", server)
	if _, err := w.dial(bounded(t), "tcp", server); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Fatalf("beyond the limit: got %v, want a refusal", err)
	}
	agent, err := w.stack.DialGuest(bounded(t), 80)
	check(t, err)
	roundTrip(t, agent, "the limit does not keep the supervisor out")

	last.Close()
	eventually(t, "there is room again", func() bool { return w.stack.connections.Load() == 0 })
	roundTrip(t, w.mustDial("tcp", server), "again")
}

func BenchmarkDownload(b *testing.B) {
	w := newWorld(b, nil)
	w.serveTCP(server, flood)
	conn, err := w.dial(context.Background(), "tcp", server)
	check(b, err)
	drain(b, conn)
}

func BenchmarkUpload(b *testing.B) {
	w := newWorld(b, nil)
	accepted := make(chan net.Conn)
	w.serveTCP(server, func(conn net.Conn) {
		accepted <- conn
		<-b.Context().Done()
	})
	conn, err := w.dial(context.Background(), "tcp", server)
	check(b, err)
	go flood(conn)
	drain(b, <-accepted)
}

func flood(conn net.Conn) {
	for block := make([]byte, 1<<20); ; {
		if _, err := conn.Write(block); err != nil {
			return
		}
	}
}

func drain(b *testing.B, conn net.Conn) {
	block := make([]byte, 1<<20)
	b.SetBytes(int64(len(block)))
	for b.Loop() {
		_, err := io.ReadFull(conn, block)
		check(b, err)
	}
}
