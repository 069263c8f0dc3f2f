package portforward

import (
	"net/netip"
	"slices"
	"time"

	"sbx/pkg/api"
)

const (
	// Step is how often a guest that is followed is looked at.
	Step = time.Second
	// linger lets a server restart and keep its local port.
	linger = 5 * time.Second
	// maxFollowed bounds the host's ports that a guest can take.
	maxFollowed = 64

	firstUnprivileged = 1024
)

// Follows reports whether the set wants to be told what listens in the guest.
func (s *Set) Follows() bool { return s.follow != "" }

// Follow takes what listens in a running guest, and reports whether the [Plan] has changed.
// One that sleeps is not to be reported, so that its forwards stay and can wake it.
func (s *Set) Follow(listeners []api.Listener, now time.Time) (changed bool) {
	if !s.Follows() {
		return false
	}
	before, ports := s.Plan(), reachable(listeners)
	s.drop(func(f *forward) bool {
		if !f.Auto || slices.Contains(ports, f.Port) {
			f.missedSince = time.Time{}
			return f.Auto && f.failure != nil // it gets another local port
		}
		if f.missedSince.IsZero() {
			f.missedSince = now
		}
		return now.Sub(f.missedSince) >= linger
	})
	room := maxFollowed - len(s.matching(func(f *forward) bool { return f.Auto }))
	for _, port := range ports {
		if room <= 0 || slices.Contains(s.unwanted, port) || slices.ContainsFunc(s.forwards, func(f *forward) bool { return f.Port == port }) {
			continue
		}
		for _, local := range localPortsFor(port) {
			if f := (&forward{Route: Route{Bind: s.follow, LocalPort: local, Port: port, Auto: true}}); s.open(f) == nil {
				s.forwards, room = append(s.forwards, f), room-1
				break
			}
		}
	}
	return !slices.Equal(before.Routes, s.Plan().Routes)
}

// reachable gives, in order, the ports that a connection to the guest's localhost would reach.
func reachable(listeners []api.Listener) (ports []int) {
	for _, l := range listeners {
		address, _ := netip.ParseAddr(l.Address)
		if l.Port > 0 && l.Port <= maxPort && (address.IsUnspecified() || address == netip.IPv6Loopback() || address == netip.AddrFrom4([4]byte{127, 0, 0, 1})) {
			ports = append(ports, l.Port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// localPortsFor keeps a port recognizable where it is taken, as by another fork: 3000, 13000, 23000.
// A guest gets no privileged port, even from root, since clients trust those.
func localPortsFor(port int) (ports []int) {
	if port < firstUnprivileged {
		port += 8000
	}
	for ; port <= maxPort; port += 10000 {
		ports = append(ports, port)
	}
	return append(ports, 0)
}
