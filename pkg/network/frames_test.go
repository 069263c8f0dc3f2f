package network

import (
	"context"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"sbx/internal/base/link"
	"sbx/pkg/network/internal/egress"
	"sbx/pkg/network/internal/ethernet"
)

const guestIP, gatewayIP = "198.19.255.2", "198.19.255.1"

// bareStack gives the guest's end of a stack that can open no socket.
func bareStack(t testing.TB) *os.File {
	near, far := socketPair(t)
	s, err := start(near, Config{}, fakeHost(t, nil), egress.Host{
		Dial: func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED },
		Owns: func(netip.Addr) (bool, error) { return false, nil },
	})
	check(t, err)
	t.Cleanup(func() {
		s.Close()
		far.Close()
	})
	return far
}

func ethernetFrame(protocol tcpip.NetworkProtocolNumber, payload []byte) []byte {
	frame := make(header.Ethernet, header.EthernetMinimumSize)
	frame.Encode(&header.EthernetFields{SrcAddr: tcpip.LinkAddress(link.GuestMAC), DstAddr: tcpip.LinkAddress(link.GatewayMAC), Type: protocol})
	return append(frame, payload...)
}

func ipFrame(protocol tcpip.TransportProtocolNumber, from, to string, payload []byte) []byte {
	return ethernetFrame(header.IPv4ProtocolNumber, ipPacket(protocol, ethernet.Address(netip.MustParseAddr(from)), ethernet.Address(netip.MustParseAddr(to)), payload))
}

func ping(from, to, text string) []byte {
	message := append(make(header.ICMPv4, header.ICMPv4MinimumSize), text...)
	message.SetType(header.ICMPv4Echo)
	message.SetChecksum(^checksum.Checksum(message, 0))
	return ipFrame(header.ICMPv4ProtocolNumber, from, to, message)
}

func whoHas(addr string) []byte {
	arp := make(header.ARP, header.ARPSize)
	arp.SetIPv4OverEthernet()
	arp.SetOp(header.ARPRequest)
	copy(arp.HardwareAddressSender(), link.GuestMAC)
	copy(arp.ProtocolAddressSender(), link.GuestIP.AsSlice())
	copy(arp.ProtocolAddressTarget(), netip.MustParseAddr(addr).AsSlice())
	return ethernetFrame(header.ARPProtocolNumber, arp)
}

// replies sends frame and gives all that comes back before the answer to a ping after it.
func replies(t testing.TB, guest *os.File, frame []byte) (frames [][]byte) {
	t.Helper()
	const marker = "are you still there?"
	check(t, guest.SetDeadline(time.Now().Add(testTimeout)))
	for _, f := range [][]byte{frame, ping(guestIP, gatewayIP, marker)} {
		_, err := guest.Write(f)
		check(t, err)
	}
	for buf := make([]byte, link.MaxFrame); ; {
		n, err := guest.Read(buf)
		check(t, err)
		if strings.HasSuffix(string(buf[:n]), marker) {
			return frames
		}
		frames = append(frames, append([]byte(nil), buf[:n]...))
	}
}

func TestOnlyTheGatewayAnswers(t *testing.T) {
	guest := bareStack(t)
	for name, c := range map[string]struct {
		frame []byte
		want  int
	}{
		"ping to the gateway":        {ping(guestIP, gatewayIP, "x"), 1},
		"ping to the outside":        {ping(guestIP, "203.0.113.1", "x"), 0},
		"ping to all":                {ping(guestIP, "255.255.255.255", "x"), 0},
		"ping from a forged address": {ping("203.0.113.1", gatewayIP, "x"), 0},
		"ARP for the gateway":        {whoHas(gatewayIP), 1},
		"ARP for the guest itself":   {whoHas(guestIP), 0},
		"ARP for a neighbour":        {whoHas("198.19.255.4"), 0},
	} {
		if got := replies(t, guest, c.frame); len(got) != c.want {
			t.Errorf("%s: %d replies, want %d", name, len(got), c.want)
		}
	}
}

func FuzzFrame(f *testing.F) {
	syn := make(header.TCP, header.TCPMinimumSize)
	syn.Encode(&header.TCPFields{SrcPort: 1000, DstPort: dnsPort, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	query := append(make(header.UDP, header.UDPMinimumSize), question(f, "app.test.", 1)...)
	query.Encode(&header.UDPFields{SrcPort: 1000, DstPort: dnsPort, Length: uint16(len(query))})
	for _, to := range []string{gatewayIP, "203.0.113.1"} {
		f.Add(ipFrame(header.TCPProtocolNumber, guestIP, to, syn))
		f.Add(ipFrame(header.UDPProtocolNumber, guestIP, to, query))
		f.Add(ping(guestIP, to, "x"))
		f.Add(whoHas(to))
	}
	guest := bareStack(f)
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) == 0 || len(frame) > link.MaxFrame {
			return
		}
		// With a wrong checksum a change would get no further than that check.
		if ip := header.IPv4(frame[min(len(frame), header.EthernetMinimumSize):]); ip.IsValid(len(ip)) {
			frame = append([]byte(nil), frame...)
			ip = frame[header.EthernetMinimumSize:]
			ip.SetChecksum(0)
			ip.SetChecksum(^ip.CalculateChecksum())
		}
		replies(t, guest, frame)
	})
}
