package sshgw

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// maxWaiting bounds the connections that have not logged in.
	maxWaiting = 256

	// A source may fail to log in freeFailures times at once, and then once in failureCost.
	freeFailures = 20
	failureCost  = time.Second
	maxSources   = 4096
)

// A lobby limits what strangers can take of the daemon.
type lobby struct {
	mu      sync.Mutex
	waiting []net.Conn // oldest first
	// paidUntil is when each source will have worked its failures off.
	paidUntil map[netip.Prefix]time.Time
}

// sourceOf takes an IPv6 network for one source, since a host has all its addresses to choose from.
func sourceOf(conn net.Conn) netip.Prefix {
	address := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	source, _ := address.Prefix(min(address.BitLen(), 64))
	return source
}

// enter gives how long conn must wait for its handshake. A full lobby drops the
// oldest connection of its busiest source, so silent ones cannot keep a user out.
func (l *lobby) enter(conn net.Conn, now time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting = append(l.waiting, conn); len(l.waiting) > maxWaiting {
		counts, most := map[netip.Prefix]int{}, 0
		for _, c := range l.waiting {
			counts[sourceOf(c)]++
			most = max(most, counts[sourceOf(c)])
		}
		at := slices.IndexFunc(l.waiting, func(c net.Conn) bool { return counts[sourceOf(c)] == most })
		l.waiting[at].Close()
		l.waiting = slices.Delete(l.waiting, at, at+1)
	}
	return max(l.paidUntil[sourceOf(conn)].Sub(now), freeFailures*failureCost) - freeFailures*failureCost
}

func (l *lobby) leave(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(c net.Conn) bool { return c == conn })
}

func (l *lobby) fail(conn net.Conn, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.paidUntil == nil {
		l.paidUntil = map[netip.Prefix]time.Time{}
	}
	source := sourceOf(conn)
	if l.paidUntil[source].After(now) {
		now = l.paidUntil[source]
	}
	l.paidUntil[source] = now.Add(failureCost)
	if len(l.paidUntil) > maxSources {
		least := source
		for other, until := range l.paidUntil {
			if until.Before(l.paidUntil[least]) {
				least = other
			}
		}
		delete(l.paidUntil, least)
	}
}
