package network

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"sbx/internal/base/link"
	"sbx/internal/sys/hostnet"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/ethernet"
)

// testTimeout is only ever used up by a test that fails.
const testTimeout = 30 * time.Second

// hostAddr is an address that the pretended host owns.
const hostAddr = "192.0.2.77"

// A world is a stack, a second netstack as its guest, and a pretended outside
// in which only the servers that the test has published exist.
type world struct {
	testing.TB
	stack    *Stack
	guest    *stack.Stack
	cable    *cable
	settings hostnet.Host
	deaf     atomic.Bool // the guest drops what arrives, like one that is booting

	mu      sync.Mutex
	servers map[string]string // "tcp 203.0.113.1:80" to an address on loopback
	names   map[string][]netip.Addr
	dialled []string
	events  []api.AuditEvent
}

// newWorld takes the host's variables, and its files by path.
func newWorld(t testing.TB, settings map[string]string) *world {
	w := &world{TB: t, settings: fakeHost(t, settings), servers: map[string]string{}, names: map[string][]netip.Addr{}, cable: &cable{}}
	w.replaceStack()
	card := ethernet.New(w.cable, link.GuestMAC, slog.New(slog.DiscardHandler))
	var err error
	w.guest, err = card.NewStack(link.GuestIP, link.GatewayIP, link.GatewayMAC)
	check(t, err)
	card.Start(func([]byte) bool { return !w.deaf.Load() })
	t.Cleanup(func() {
		w.stack.Close()
		card.Close()
		w.guest.Destroy()
	})
	return w
}

func fakeHost(t testing.TB, settings map[string]string) hostnet.Host {
	host := hostnet.Host{Root: t.TempDir(), Env: map[string]string{}}
	for name, value := range settings {
		if !filepath.IsAbs(name) {
			host.Env[name] = value
			continue
		}
		path := filepath.Join(host.Root, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(value), 0o644))
	}
	return host
}

// replaceStack does what a restore does: the guest meets a new stack and is not told.
func (w *world) replaceStack() {
	near, far := socketPair(w)
	previous := w.cable.end.Swap(far)
	if previous != nil {
		previous.Close()
		check(w, w.stack.Close())
	}
	var err error
	w.stack, err = start(near, Config{Audit: w.record}, w.settings, w.host())
	check(w, err)
}

func (w *world) host() egress.Host {
	return egress.Host{
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			w.mu.Lock()
			w.dialled = append(w.dialled, network+" "+address)
			server, found := w.servers[network+" "+address]
			w.mu.Unlock()
			if !found {
				return nil, syscall.ECONNREFUSED
			}
			return new(net.Dialer).DialContext(ctx, network, server)
		},
		Lookup: func(_ context.Context, name string) ([]netip.Addr, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.names[name], nil
		},
		Owns:    func(addr netip.Addr) (bool, error) { return addr.String() == hostAddr, nil },
		Listens: func(port uint16, _ bool) (bool, error) { return port == 5432, nil },
	}
}

func (w *world) publish(address string, server net.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers[server.Network()+" "+address] = server.String()
}

func (w *world) name(name, addr string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names[name] = append(w.names[name], netip.MustParseAddr(addr))
}

func (w *world) record(e api.AuditEvent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, e)
}

func (w *world) enforce(egress api.Egress) {
	w.Helper()
	policy, err := NewPolicy(egress, nil, nil)
	check(w, err)
	w.stack.SetPolicy(policy)
}

func (w *world) dials() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return fmt.Sprint(w.dialled)
}

// serveTCP runs a server that the guest finds at address.
func (w *world) serveTCP(address string, handle func(net.Conn)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(w, err)
	w.publish(address, listener.Addr())
	serve(w, listener, handle)
}

// serveUDP runs a server that the guest finds at address.
func (w *world) serveUDP(address string, answer func([]byte) []byte) net.PacketConn {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(w, err)
	w.Cleanup(func() { conn.Close() })
	w.publish(address, conn.LocalAddr())
	go func() {
		buf := make([]byte, maxDatagram)
		for {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if reply := answer(buf[:n]); reply != nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
	return conn
}

func (w *world) serveInGuest(port uint16, handle func(net.Conn)) {
	listener, err := gonet.ListenTCP(w.guest, ethernet.FullAddress(link.GuestIP, port), ipv4.ProtocolNumber)
	check(w, err)
	serve(w, listener, handle)
}

func serve(t testing.TB, listener net.Listener, handle func(net.Conn)) {
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// dial connects from inside the guest.
func (w *world) dial(ctx context.Context, network, address string) (net.Conn, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	to := ethernet.FullAddress(parsed.Addr(), parsed.Port())
	if network == "udp" {
		return gonet.DialUDP(w.guest, nil, &to, ipv4.ProtocolNumber)
	}
	return gonet.DialContextTCP(ctx, w.guest, to, ipv4.ProtocolNumber)
}

func (w *world) mustDial(network, address string) net.Conn {
	w.Helper()
	conn, err := w.dial(bounded(w), network, address)
	check(w, err)
	w.Cleanup(func() { conn.Close() })
	check(w, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn
}

// A cable is the guest's end of a link whose other end can be replaced.
type cable struct {
	end    atomic.Pointer[os.File]
	closed atomic.Bool
}

func (c *cable) Read(p []byte) (int, error) {
	for {
		end := c.end.Load()
		n, err := end.Read(p)
		if err == nil || c.closed.Load() || c.end.Load() == end {
			return n, err
		}
	}
}

func (c *cable) Write(p []byte) (int, error) { return c.end.Load().Write(p) }

func (c *cable) Close() error {
	c.closed.Store(true)
	return c.end.Load().Close()
}

func socketPair(t testing.TB) (a, b *os.File) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
	check(t, err)
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link")
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// roundTrip checks that conn leads to an echo server.
func roundTrip(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	_, err := io.WriteString(conn, text)
	check(t, err)
	got := make([]byte, len(text))
	_, err = io.ReadFull(conn, got)
	check(t, err)
	if string(got) != text {
		t.Fatalf("sent %.40q and got back %.40q", text, got)
	}
}

func closeWrite(conn net.Conn) error { return conn.(interface{ CloseWrite() error }).CloseWrite() }
