package netns

import (
	"runtime"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/link/packetsocket"
	"gvisor.dev/gvisor/pkg/tcpip/link/veth"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// marker is the protocol of a frame that is sent to see where and when it arrives. Real ones fit 16 bits.
const marker tcpip.NetworkProtocolNumber = 1 << 16

// A vethEnd holds the frames that reach one end of a veth pair during a
// capture, and they are saved with it. They would otherwise change the stacks
// under the save, or be lost, and a restored socket does not send them again.
type vethEnd struct {
	wire stack.LinkEndpoint
	// above is where the wire delivers at other times.
	above *ethernet.Endpoint
	peer  *vethEnd
	// marked is told of each end that a marker reaches.
	marked chan *vethEnd

	mu      sync.Mutex
	holding bool
	frames  [][]byte
}

// endOf undoes the layers that gVisor puts on a veth, which are those of create.
func endOf(top stack.NetworkLinkEndpoint) *vethEnd {
	above := top.(*packetsocket.Endpoint).Child().(*ethernet.Endpoint)
	return &vethEnd{wire: above.Child(), above: above}
}

// A rebuiltVeth offers no segmentation while sockets are restored. One that
// saw the offer would forget its segment size, and the kernel divide by zero.
type rebuiltVeth struct {
	*veth.Endpoint
	inUse atomic.Bool
}

func (v *rebuiltVeth) SupportedGSO() stack.SupportedGSO {
	if !v.inUse.Load() {
		return stack.GSONotSupported
	}
	return v.Endpoint.SupportedGSO()
}

func (e *vethEnd) create(mtu uint32) stack.LinkEndpoint {
	if e.wire == nil {
		a, b := veth.NewPair(mtu, veth.DefaultBacklogSize)
		e.wire, e.peer.wire = &rebuiltVeth{Endpoint: a}, &rebuiltVeth{Endpoint: b}
	}
	e.above = ethernet.NewWithNetworkMTU(e.wire)
	return packetsocket.New(e.above)
}

func (e *vethEnd) hold() {
	e.mu.Lock()
	e.holding = true
	e.mu.Unlock()
	e.wire.Attach(e)
}

// flush waits until all that this end has sent has arrived, and tells where. Every end must be held.
func (e *vethEnd) flush() *vethEnd {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{})
	packet.NetworkProtocolNumber = marker
	var list stack.PacketBufferList
	list.PushBack(packet)
	defer list.DecRef()
	for {
		sent, full := e.wire.WritePackets(list)
		if sent > 0 {
			return <-e.marked
		}
		if full == nil {
			return nil // The pair is gone.
		}
		runtime.Gosched()
	}
}

func (e *vethEnd) release() {
	if v, ok := e.wire.(*rebuiltVeth); ok {
		v.inUse.Store(true)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, frame := range e.frames {
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
		e.above.DeliverNetworkPacket(0, packet) // The Ethernet layer reads the protocol.
		packet.DecRef()
	}
	e.holding, e.frames = false, nil
	e.wire.Attach(e.above)
}

func (e *vethEnd) DeliverNetworkPacket(protocol tcpip.NetworkProtocolNumber, packet *stack.PacketBuffer) {
	if protocol == marker {
		e.marked <- e
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.holding {
		e.above.DeliverNetworkPacket(protocol, packet)
		return
	}
	frame := packet.ToBuffer()
	defer frame.Release()
	e.frames = append(e.frames, frame.Flatten())
}

func (*vethEnd) DeliverLinkPacket(tcpip.NetworkProtocolNumber, *stack.PacketBuffer) {}

func (n *Network) vethEnds() (ends []*vethEnd) {
	for _, ns := range n.all() {
		for _, d := range ns.devices {
			if d.end != nil {
				ends = append(ends, d.end)
			}
		}
	}
	return ends
}
