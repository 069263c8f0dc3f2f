package network

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	// maxFlows is how many pairs of UDP ports are remembered. A further one
	// displaces the quietest, since nothing tells when a flow has ended.
	maxFlows = 256
	// flowIdle is the least that RFC 4787 asks of a NAT.
	flowIdle    = 2 * time.Minute
	maxDatagram = 65507
)

// handleUDP takes the first datagram of a flow. It runs on the link's reader,
// which a UDP dial does not hold up. False sends "port unreachable".
func (s *Stack) handleUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	upstream, err := s.gate.Dial(s.ctx, target("udp", id))
	if err != nil {
		return false
	}
	var queue waiter.Queue
	endpoint, failure := udp.NewForwarderRequest(s.net, id, packet).CreateEndpoint(&queue)
	if failure != nil {
		upstream.Close()
		return false
	}
	guest := gonet.NewUDPConn(&queue, endpoint)

	ctx, end := context.WithCancel(s.ctx)
	f := &flow{end: end, idle: time.AfterFunc(flowIdle, end)}
	f.touch()
	s.flows.add(f)
	carry := func(dst io.Writer, src io.Reader) {
		defer end()
		if err := f.carry(dst, src); errors.Is(err, syscall.ECONNREFUSED) {
			s.wire.Send(portUnreachable(id))
		}
	}
	// Close waits for the link's reader before it waits for the tasks.
	s.tasks.Go(func() { carry(upstream, guest) })
	s.tasks.Go(func() { carry(guest, upstream) })
	s.tasks.Go(func() {
		<-ctx.Done()
		guest.Close()
		upstream.Close()
		f.idle.Stop()
		s.flows.remove(f)
	})
	return true
}

type flow struct {
	end  context.CancelFunc
	idle *time.Timer
	used atomic.Int64
}

func (f *flow) touch() {
	f.used.Store(time.Now().UnixNano())
	f.idle.Reset(flowIdle)
}

func (f *flow) carry(dst io.Writer, src io.Reader) error {
	buf := make([]byte, maxDatagram)
	for {
		n, err := src.Read(buf)
		if err != nil {
			return err
		}
		f.touch()
		// Any other failure loses this datagram alone.
		if _, err := dst.Write(buf[:n]); errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
	}
}

type flowTable struct {
	mu    sync.Mutex
	flows map[*flow]struct{}
}

func (t *flowTable) add(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flows == nil {
		t.flows = map[*flow]struct{}{}
	}
	if len(t.flows) >= maxFlows {
		var quietest *flow
		for other := range t.flows {
			if quietest == nil || other.used.Load() < quietest.used.Load() {
				quietest = other
			}
		}
		quietest.end()
		delete(t.flows, quietest)
	}
	t.flows[f] = struct{}{}
}

func (t *flowTable) remove(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.flows, f)
}
