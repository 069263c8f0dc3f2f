package sentry

import (
	gocontext "context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/state"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"sbx/internal/base/link"
)

// queueLength frames can wait for the supervisor: more than any TCP window.
const queueLength = 512

// endpoint carries Ethernet frames over a blocking socket pair. gVisor's own
// drops a frame whenever the socket is full, which three large ones make it.
// None of it is saved: a restore brings a new one.
type endpoint struct {
	fd    int
	queue chan *buffer.View

	// mu is held to deliver a frame, and for as long as the guest is frozen.
	mu sync.Mutex

	attachMu   sync.Mutex
	dispatcher stack.NetworkDispatcher
}

func newEndpoint(fd int) *endpoint {
	return &endpoint{fd: fd, queue: make(chan *buffer.View, queueLength)}
}

func (e *endpoint) start() {
	go e.receive()
	go func() {
		for frame := range e.queue {
			for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
				err = unix.Sendmsg(e.fd, frame.AsSlice(), nil, nil, unix.MSG_NOSIGNAL)
			}
			frame.Release()
		}
	}()
}

func (e *endpoint) receive() {
	for frame := make([]byte, link.MaxFrame); ; {
		n, err := unix.Read(e.fd, frame)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		if to := e.attached(); to != nil {
			e.mu.Lock()
			packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[:n])})
			to.DeliverNetworkPacket(0, packet) // The Ethernet layer reads the protocol.
			packet.DecRef()
			e.mu.Unlock()
		}
	}
}

func (e *endpoint) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		frame := packet.ToView()
		select {
		case e.queue <- frame:
		default:
			frame.Release()
		}
	}
	return packets.Len(), nil
}

func (e *endpoint) Attach(to stack.NetworkDispatcher) {
	e.attachMu.Lock()
	defer e.attachMu.Unlock()
	e.dispatcher = to
}

func (e *endpoint) attached() stack.NetworkDispatcher {
	e.attachMu.Lock()
	defer e.attachMu.Unlock()
	return e.dispatcher
}

// Capabilities leaves out checksums, since nothing between the two stacks can damage a frame.
func (*endpoint) Capabilities() stack.LinkEndpointCapabilities {
	return stack.CapabilityRXChecksumOffload | stack.CapabilityTXChecksumOffload
}

func (e *endpoint) IsAttached() bool                      { return e.attached() != nil }
func (*endpoint) MTU() uint32                             { return link.MaxFrame }
func (*endpoint) LinkAddress() tcpip.LinkAddress          { return tcpip.LinkAddress(link.GuestMAC) }
func (*endpoint) ARPHardwareType() header.ARPHardwareType { return header.ARPHardwareNone }
func (*endpoint) MaxHeaderLength() uint16                 { return 0 }
func (*endpoint) ParseHeader(*stack.PacketBuffer) bool    { return true }
func (*endpoint) AddHeader(*stack.PacketBuffer)           {}
func (*endpoint) SetMTU(uint32)                           {}
func (*endpoint) SetLinkAddress(tcpip.LinkAddress)        {}
func (*endpoint) SetOnCloseAction(func())                 {}
func (*endpoint) Wait()                                   {}
func (*endpoint) Close()                                  {}

func (*endpoint) StateTypeName() string                     { return "sentry.endpoint" }
func (*endpoint) StateFields() []string                     { return nil }
func (*endpoint) StateSave(state.Sink)                      {}
func (*endpoint) StateLoad(gocontext.Context, state.Source) {}
