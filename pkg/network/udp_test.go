package network

import (
	"net"
	"strings"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"

	"sbx/pkg/network/internal/ethernet"
)

func mirror(datagram []byte) []byte { return datagram }

func (w *world) flowCount() int {
	w.stack.flows.mu.Lock()
	defer w.stack.flows.mu.Unlock()
	return len(w.stack.flows.flows)
}

func TestDatagramsCross(t *testing.T) {
	w := newWorld(t, nil)
	w.serveUDP(server, mirror)
	first, second := w.mustDial("udp", server), w.mustDial("udp", server)
	roundTrip(t, first, "one")
	roundTrip(t, second, string(noise(maxDatagram))) // in fragments
	roundTrip(t, first, "three")
	want := uint64(2 * (len("onethree") + maxDatagram))
	eventually(t, "all bytes are counted", func() bool { return w.stack.Traffic() == want })
}

func TestRefusedAndDeniedDatagramsAreReported(t *testing.T) {
	w := newWorld(t, nil)
	w.serveUDP(server, mirror).Close()
	for _, address := range []string{server, hostAddr + ":53", "198.19.255.1:123"} {
		// gonet's connection would not wake for the error.
		var queue waiter.Queue
		endpoint, failure := w.guest.NewEndpoint(udp.ProtocolNumber, ipv4.ProtocolNumber, &queue)
		check(t, asError(failure))
		to, err := net.ResolveUDPAddr("udp", address)
		check(t, err)
		check(t, asError(endpoint.Connect(ethernet.FullAddress(to.AddrPort().Addr(), uint16(to.Port)))))
		_, failure = endpoint.Write(strings.NewReader("hello"), tcpip.WriteOptions{})
		check(t, asError(failure))
		eventually(t, address+" refuses", func() bool {
			_, refused := endpoint.LastError().(*tcpip.ErrConnectionRefused)
			return refused
		})
		endpoint.Close()
	}
	if got := w.dials(); got != "[udp "+server+"]" {
		t.Errorf("dialled %s, want only %s", got, server)
	}
	eventually(t, "the flow is forgotten", func() bool { return w.flowCount() == 0 })
}

func TestNewFlowDisplacesTheQuietest(t *testing.T) {
	w := newWorld(t, nil)
	w.serveUDP(server, mirror)
	busy := w.mustDial("udp", server)
	const others = maxFlows + 20
	for range others {
		roundTrip(t, busy, "still here")
		roundTrip(t, w.mustDial("udp", server), "new")
	}
	if got := w.flowCount(); got != maxFlows {
		t.Errorf("%d flows, want %d", got, maxFlows)
	}
	if got := strings.Count(w.dials(), "udp"); got != others+1 {
		t.Errorf("%d dials, want %d: the busy flow was displaced", got, others+1)
	}
}

func TestCloseEndsEverything(t *testing.T) {
	w := newWorld(t, nil)
	ended := make(chan struct{})
	w.serveTCP(server, func(conn net.Conn) {
		flood(conn)
		close(ended)
	})
	w.serveUDP(server, mirror)
	w.serveUDP("127.0.0.1:53", func([]byte) []byte { return nil })
	w.mustDial("tcp", server) // and never read
	w.mustDial("tcp", gatewayDNS)
	w.mustDial("tcp", gatewayProxy)
	roundTrip(t, w.mustDial("udp", server), "hello")
	_, err := w.mustDial("udp", gatewayDNS).Write(question(t, "slow.test.", 1))
	check(t, err)
	eventually(t, "the query is forwarded", func() bool { return strings.Contains(w.dials(), ":53") })

	w.deaf.Store(true)
	go func() { _, _ = w.dial(t.Context(), "tcp", "198.19.255.1:3142") }() // a handshake that stays open
	eventually(t, "four connections count", func() bool { return w.stack.connections.Load() == 4 })
	check(t, w.stack.Close())
	if w.stack.connections.Load() != 0 || w.flowCount() != 0 {
		t.Errorf("%d connections and %d flows are left", w.stack.connections.Load(), w.flowCount())
	}
	select {
	case <-ended:
	case <-time.After(testTimeout):
		t.Error("the server's connection is still open")
	}
}
