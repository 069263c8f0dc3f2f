package gvisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/link"
	"sbx/internal/state/layout"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/conformance"
	"sbx/pkg/network"
)

func asRoot(script string) string { return "sudo sh -e <<'END'\n" + script + "\nEND" }

func expectNoWarning(t *testing.T, g *conformance.Guest) {
	t.Helper()
	console, err := os.ReadFile(layout.Workspace(filepath.Dir(string(g.Dir))).ConsoleLog())
	// A build with the race detector always says so.
	if err != nil && !os.IsNotExist(err) || strings.Count(string(console), "gvisor: ") > strings.Count(string(console), "gvisor: TSAN is enabled") {
		t.Errorf("the kernel warned (%v):\n%s", err, console)
	}
}

func TestANewNetworkNamespaceStartsAsInLinux(t *testing.T) {
	_, g := newBench(t, driver.Shape{})
	g.Expect(`unshare -rn sh -ec 'ip -br addr; ip link set lo up; ip -br addr' | awk '{ $2 = $2 == "DOWN"; print }'`, "lo 1\nlo 0 127.0.0.1/8 ::1/128")
	g.Expect(asRoot(`cd /proc/sys/net/ipv4
		unshare -n sh -c 'echo 1 >ip_forward; cat ip_forward; echo 2000 3000 2>/dev/null >ip_local_port_range || echo refused'
		cat ip_forward; echo 4000 5000 >ip_local_port_range; tr '\t' ' ' <ip_local_port_range`), "1\nrefused\n0\n4000 5000")
}

// peers are perl programs. The pump sends numbered lines to an echo, at full speed while there is a file "rush".
// It deletes its own file at each line that comes back, and ends at the first that is wrong.
const peers = `
cat >echo <<'P'
use IO::Socket::IP; use IO::Socket::UNIX; $SIG{CHLD} = "IGNORE"; $| = 1;
$l = $ARGV[0] =~ /^\d+$/ ? IO::Socket::IP->new(Listen => 9, LocalHost => "::", GetAddrInfoFlags => 0, LocalPort => $ARGV[0]) : IO::Socket::UNIX->new(Listen => 9, Local => "\0$ARGV[0]");
$l or die; exit if fork; close STDOUT; close STDERR;
while ($s = $l->accept) { next if fork; print $s $b while sysread $s, $b, 65536; exit }
P
cat >ask <<'P'
use IO::Socket::IP; use IO::Socket::UNIX; alarm 30;
$s = ($ARGV[0] =~ /:/ ? IO::Socket::IP->new($ARGV[0]) : IO::Socket::UNIX->new("\0$ARGV[0]")) or die "$ARGV[0]: $!"; print $s "ok\n"; print scalar <$s>;
P
cat >pump <<'P'
use IO::Socket::IP; $s = IO::Socket::IP->new($ARGV[0]) or die; exit if fork; close STDOUT; close STDERR; $pad = "x" x 20000;
unless (fork) { for ($n = 0; print $s "$n$pad\n"; $n++) { select undef, undef, undef, .2 unless -e "rush" } exit }
for ($n = 0; <$s> eq "$n$pad\n"; $n++) { unlink $ARGV[1] }
P
`

func TestNetworkNamespacesOutliveARestore(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	// a and the router are on a bridge in the first namespace, and b is behind the router.
	g.Sh(peers + asRoot(`for ns in a b router idle gone; do ip netns add $ns; done
		ip link add br0 type bridge; ip addr add 10.1.0.254/24 dev br0; ip link set br0 up
		for ns in gone a router; do
			ip link add to-$ns type veth peer name lan netns $ns; ip link set to-$ns master br0 up; ip -n $ns link set lan up
		done
		ip netns delete gone
		ip -n router link add wan mtu 1400 type veth peer name wan netns b
		ip -n a addr add 10.1.0.2/24 dev lan; ip -n a addr add 10.1.0.3/24 dev lan; ip -n a addr add fd00::2/64 dev lan; ip -n a link set lo up
		ip -n router addr add 10.1.0.1/24 dev lan; ip -n router addr add 10.2.0.1/24 dev wan; ip -n router link set wan up
		ip -n b addr add 10.2.0.2/24 dev wan; ip -n b link set wan up
		ip -n a route add default via 10.1.0.1; ip -n b route add default via 10.2.0.1; ip route add 10.2.0.0/24 via 10.1.0.1
		ip addr add fd00::1/64 dev br0; ip addr add 10.9.0.1/32 dev eth0
		ip -n idle link add left type veth peer name right; ip -n idle link set left down; ip -n idle addr add 10.3.0.1/24 dev left
		ip netns exec router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
		perl echo 7; for ns in a b; do ip netns exec $ns perl echo 7; ip netns exec $ns perl echo in-$ns; done
		ip netns exec a perl pump 10.2.0.2:7 routed; ip netns exec a perl pump 127.0.0.1:7 looped; perl pump '[fd00::2]:7' bridged
		perl pump `+link.GuestIP.String()+`:7 own
		unshare -n sh -c 'ip link set lo up; perl echo 7; perl pump 127.0.0.1:7 unnamed'`))
	describe := asRoot(`for run in env 'ip netns exec a' 'ip netns exec b' 'ip netns exec router' 'ip netns exec idle'; do
		$run sh -c 'ip -o link; ip -o addr | sort; ip route; ip -6 route; cat /proc/sys/net/ipv4/ip_forward'; done`)
	want := g.Sh(describe)
	check := func(g *conformance.Guest) {
		t.Helper()
		g.Expect("rm rush; "+describe, want)
		g.Expect(`set routed looped bridged own unnamed; touch $@; for i in $(seq 100); do test -n "$(ls $@ 2>/dev/null)" || break; sleep .2; done; ls $@ 2>/dev/null || true`, "")
		g.Expect(asRoot(`perl ask 10.2.0.2:7; ip netns exec b perl ask 10.1.0.3:7; ip netns exec a perl ask in-a; ip netns exec b perl ask in-b
			! ip netns exec a perl ask in-b 2>/dev/null`), "ok\nok\nok\nok")
		expectNoWarning(t, g)
	}
	const rush = "touch rush; sleep .3" // so that frames are under way
	for range 2 {
		g.Sh(rush)
		child := b.Clone(t, g.Capture())
		check(g)
		g.Kill()
		g = b.Start(t, child)
		check(g)
	}
	g.Sh(rush)
	g.Pause()
	g = b.Start(t, g.Dir)
	check(g)

	t.Log("what was restored can be changed")
	g.Expect(asRoot(`ip netns add c; ip link add to-c type veth peer name lan; ip link set lan netns c; ip link set to-c master br0 up
		ip -n c addr add 10.1.0.4/24 dev lan; ip -n c link set lan up; ip netns exec c perl ask 10.1.0.2:7
		ip -n idle link set right netns c; ip netns delete idle; ip -n c -br link | cut -d' ' -f1`), "ok\nlo\nlan")
	b.Start(t, b.Clone(t, g.Capture())).Expect("sudo ip netns exec c perl ask 10.1.0.254:7", "ok")
}

func TestAListenerKeepsItsQueueAndItsHandshakes(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	// The server has one connection in its queue. Its answer to the second client goes to a router that is not there.
	g.Sh("mkfifo go tell; " + asRoot(`ip netns add far; ip link add near type veth peer name far netns far
		ip addr add 10.1.0.1/24 dev near; ip -n far addr add 10.1.0.2/24 dev far; ip link set near up; ip -n far link set far up
		ip -n far addr add 10.2.0.2/32 dev far; ip route add 10.2.0.2 via 10.1.0.3
		perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(Listen => 9, LocalPort => 7); exit if fork;
			open GO, "go"; open TELL, ">tell"; print TELL scalar readline $l->accept for 1, 2' >log 2>&1
		client='$s = IO::Socket::INET->new(PeerAddr => "10.1.0.1:7", LocalAddr => $ARGV[0]); print $s "$ARGV[0]\n"; sleep if $ARGV[1]'
		ip netns exec far perl -MIO::Socket::INET -e "$client" 10.1.0.2
		ip netns exec far perl -MIO::Socket::INET -e "$client" 10.2.0.2 stay >log 2>&1 &
		for i in $(seq 100); do grep -q ' 0200020A:.* 02 ' /proc/net/tcp && exit; sleep .02; done; cat log; false`))
	g = b.Start(t, b.Clone(t, g.Capture()))
	g.Expect("sudo ip route replace 10.2.0.2 via 10.1.0.2; sudo ip -n far addr add 10.1.0.3/24 dev far; : >go; timeout 60 cat tell", "10.1.0.2\n10.2.0.2")
	expectNoWarning(t, g)
}

// The supervisor repeats its SYN until the guest answers, so a guest that was slow to wake finds many.
func TestRepeatedSYNsOpenOneConnection(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Pause()
	g, err := b.Load(t, g.Dir)
	must(t, err)
	stack, err := network.New(g.Link(), network.Config{})
	must(t, err)
	defer stack.Close()
	var dials sync.WaitGroup
	for range 8 {
		dials.Go(func() {
			conn, err := stack.DialGuest(t.Context(), link.AgentPort)
			if err != nil {
				t.Error(err)
				return
			}
			conn.Close()
		})
	}
	time.Sleep(200 * time.Millisecond)
	must(t, g.Run(t.Context()))
	dials.Wait()
	g.Kill()
	expectNoWarning(t, g)
}

func TestARestoreResetsAConnectionToTheOutside(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Sh(`mkfifo tell; perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new("` + link.GatewayIP.String() + `:53") or die; exit if fork;
		$got = defined(sysread $s, $b, 1) ? "an end of file" : $!; open TELL, ">tell"; print TELL $got' >log 2>&1`)
	b.Start(t, b.Clone(t, g.Capture())).Expect("timeout 60 cat tell", "Connection reset by peer")
}

func TestSocketsOfADeletedDeviceAtARestore(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Sh(`mkfifo go tell; ` + asRoot(`ip netns add far; ip link add near type veth peer name far netns far
		ip addr add 10.9.0.1/24 dev near; ip link set near up; ip -n far addr add 10.9.0.2/24 dev far; ip -n far link set far up
		ip netns exec far perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(LocalPort => 7, Listen => 1) or die; exit if fork; $s = $l->accept; sleep' >log 2>&1
		perl -MIO::Socket::INET -MSocket=:all -e '
			$stream = IO::Socket::INET->new("10.9.0.2:7") or die;
			$bound = IO::Socket::INET->new(Proto => "udp", LocalAddr => "10.9.0.1:5354") or die;
			$member = IO::Socket::INET->new(Proto => "udp", LocalPort => 5353) or die;
			setsockopt $member, IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton("224.0.0.251") . inet_aton("10.9.0.1") or die;
			exit if fork; open GO, "go"; <GO>;
			setsockopt $bound, SOL_SOCKET, SO_RCVBUF, 100000;
			IO::Socket::INET->new(Proto => "udp", PeerAddr => "127.0.0.1:5353")->send("heard"); sysread $member, $word, 9;
			$got = defined(sysread $stream, $b, 1) ? "an end of file" : $!; open TELL, ">tell"; print TELL "$word; $got"' >log 2>&1
		ip link del near`))
	b.Start(t, b.Clone(t, g.Capture())).Expect("echo >go; timeout 60 cat tell", "heard; Connection reset by peer")
}

func TestATunDeviceOutlivesARestore(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	// It tells the payload of each UDP packet that the kernel routes to the device.
	g.Sh(`mkfifo tell; sudo perl -e 'open TUN, "+</dev/net/tun"; $request = pack "Z16 s x22", "tun0", ` + fmt.Sprint(unix.IFF_TUN|unix.IFF_NO_PI) + `;
		ioctl TUN, ` + fmt.Sprint(unix.TUNSETIFF) + `, $request or die; exit if fork;
		while (sysread TUN, $p, 2000) { next if ord($p) != 0x45; open TELL, ">tell"; print TELL substr $p, 28; close TELL }' >log 2>&1
		sudo ip addr add 10.1.0.1/24 dev tun0; sudo ip link set tun0 up; sudo ip route add 10.2.0.0/24 dev tun0`)
	const describe = "ip -o link; ip -o addr | sort; ip route | sort"
	want := g.Sh(describe)
	for _, word := range []string{"one", "two", "three"} {
		g.Expect("bash -c 'echo "+word+" >/dev/udp/10.2.0.2/7'; timeout 60 cat tell", word)
		g = b.Start(t, b.Clone(t, g.Capture()))
		g.Expect(describe, want)
	}
}
