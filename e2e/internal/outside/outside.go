// Package outside gives a test's guests a small Internet. The test runs in a
// network namespace of its own, which is the host as sbx sees it, and its
// servers are in a second one behind a veth. Nothing can leave the two.
package outside

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
)

const (
	// Host is the host's own address on the veth.
	Host     = "203.0.113.254"
	resolver = "203.0.113.53"

	inside = "SBX_TEST_OUTSIDE"
)

// A Net is the servers' namespace, with a DNS server that the host uses.
type Net struct {
	t    testing.TB
	jobs chan func()

	mu    sync.Mutex
	asked []string
}

// Enter runs the calling test or benchmark again in new namespaces. There it
// gives a net in which the names of zone have their addresses. In the first run
// it builds the templates, by default base, and gives nil when the second is over,
// and the caller returns.
func Enter(t testing.TB, zone map[string]string, templates ...string) *Net {
	if os.Getenv(inside) == "" {
		runInside(t, templates...)
		return nil
	}
	n := &Net{t: t, jobs: make(chan func())}
	go func() {
		runtime.LockOSThread() // for good, since it is about to be in another namespace
		for job := range n.jobs {
			job()
		}
	}()
	t.Cleanup(func() { close(n.jobs) })

	addrs := []string{resolver}
	for _, addr := range zone {
		if addr != Host && !net.ParseIP(addr).IsLoopback() && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	n.do(func() error {
		host, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			return err
		}
		defer host.Close()
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs()}
		veth.Name, veth.PeerName, veth.PeerNamespace = "far", "near", netlink.NsFd(host.Fd())
		return cmp.Or(netlink.LinkAdd(veth), configure("far", addrs...))
	})
	rig.Must(t, cmp.Or(configure("lo"), configure("near", Host)))

	conf := filepath.Join(t.TempDir(), "resolv.conf")
	rig.Must(t, os.WriteFile(conf, []byte("nameserver "+resolver+"\n"), 0o644))
	rig.Must(t, unix.Mount(conf, "/etc/resolv.conf", "", unix.MS_BIND, ""))
	n.ServeUDP(resolver+":53", func(query []byte) []byte { return n.answer(zone, query) })
	return n
}

func runInside(t testing.TB, templates ...string) {
	// The template cannot be built where there is no network.
	h := rig.New(t)
	if len(templates) == 0 {
		templates = []string{"base"}
	}
	for _, name := range templates {
		h.Sbx("rm", h.Sbx("create", "--template", name))
	}

	only := "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"
	cmd := exec.Command(os.Args[0], "-test.run="+only, fmt.Sprint("-test.v=", testing.Verbose()))
	if _, benchmark := t.(*testing.B); benchmark {
		cmd = exec.Command(os.Args[0], "-test.run=^$", "-test.bench="+only, "-test.benchtime=1x")
	}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.Contains(strings.ToLower(entry), "_proxy=") })
	cmd.Env = append(cmd.Env, inside+"=1", "SBX_TEST_CACHE="+string(testcache.Dir(t)))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Unshareflags: unix.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	out, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		t.Skipf("NOT TESTED: this host allows no network namespace: %v", err)
	} else if err != nil {
		t.Fatalf("in the namespace:\n%s", out)
	}
	for line := range strings.Lines(string(out)) {
		if strings.HasPrefix(line, "  ") || strings.HasPrefix(line, t.Name()+"/") { // with -v the subtests, and a benchmark's rows
			fmt.Print(line)
		}
	}
}

// configure brings a link up. Every address is taken to be on it.
func configure(name string, addrs ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	err = netlink.LinkSetUp(link)
	for _, addr := range addrs {
		err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(addr))}))
	}
	if len(addrs) > 0 {
		everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
		err = errors.Join(err, netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: everywhere, Scope: netlink.SCOPE_LINK}))
	}
	return err
}

func (n *Net) do(job func() error) {
	n.t.Helper()
	done := make(chan error)
	n.jobs <- func() { done <- job() }
	rig.Must(n.t, <-done)
}

// Listen opens a TCP port among the servers.
func (n *Net) Listen(address string) (l net.Listener) {
	n.do(func() (err error) {
		l, err = net.Listen("tcp4", address)
		return err
	})
	n.t.Cleanup(func() { l.Close() })
	return l
}

// ServeUDP answers datagrams among the servers.
func (n *Net) ServeUDP(address string, answer func([]byte) []byte) {
	var conn net.PacketConn
	n.do(func() (err error) {
		conn, err = net.ListenPacket("udp4", address)
		return err
	})
	n.t.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			size, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(answer(buf[:size]), from)
		}
	}()
}

func (n *Net) answer(zone map[string]string, query []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	q := m.Questions[0]
	name := strings.TrimSuffix(q.Name.String(), ".")
	n.mu.Lock()
	n.asked = append(n.asked, name)
	n.mu.Unlock()
	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	_, above, _ := strings.Cut(name, ".")
	if addr := net.ParseIP(cmp.Or(zone[name], zone["*."+above])).To4(); addr == nil {
		m.RCode = dnsmessage.RCodeNameError
	} else if q.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte(addr)}}}
	}
	reply, _ := m.Pack()
	return reply
}

// Asked reports whether the DNS server has been asked for a name that holds text.
func (n *Net) Asked(text string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.asked, func(name string) bool { return strings.Contains(name, text) })
}
