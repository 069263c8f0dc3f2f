package fusedir

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A burst is burstRequests within burstTime.
	burstRequests = 32
	burstTime     = 20 * time.Millisecond
	// After pairedTime the scheduler has its say again, in case that CPU has become a bad choice.
	pairedTime = 250 * time.Millisecond
)

// A pairing keeps the client and the server on one CPU during a burst of requests. Each waits
// for the other, so they never need two, and waking an idle CPU for each turn doubles a request's time.
type pairing struct {
	client atomic.Int64
	paired atomic.Bool

	// These are the server's.
	server   int
	requests int
	since    time.Time
	parting  *time.Timer
}

// PairWith names the thread that makes the requests. It must start no thread or process from now on, which would inherit its one CPU.
func (d *Dir) PairWith(tid int) { d.pairing.client.Store(int64(tid)) }

func (p *pairing) noteRequest() {
	client := int(p.client.Load())
	if p.requests++; p.requests < burstRequests || client == 0 || p.paired.Load() {
		return
	}
	burst := time.Since(p.since) < burstTime
	if p.requests, p.since = 0, time.Now(); burst {
		p.pair(client)
	}
}

// pair ignores failures, which cost only speed.
func (p *pairing) pair(client int) {
	var cpu uint32
	var one, clients, servers unix.CPUSet
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	if errno != 0 || unix.SchedGetaffinity(client, &clients) != nil || unix.SchedGetaffinity(p.server, &servers) != nil || !clients.IsSet(int(cpu)) {
		return
	}
	one.Set(int(cpu))
	_, _ = unix.SchedSetaffinity(client, &one), unix.SchedSetaffinity(p.server, &one)
	p.paired.Store(true)
	p.parting = time.AfterFunc(pairedTime, func() {
		_, _ = unix.SchedSetaffinity(client, &clients), unix.SchedSetaffinity(p.server, &servers)
		p.paired.Store(false)
	})
}

// end comes when the client is gone, and its ID may be another's.
func (p *pairing) end() {
	if p.parting != nil {
		p.parting.Stop()
	}
}
