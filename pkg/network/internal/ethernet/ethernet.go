// Package ethernet joins a netstack to a [link.Link].
package ethernet

import (
	"context"
	"log/slog"
	"net"
	"sync"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"sbx/internal/base/link"
)

// queueLength is how many frames may wait for the peer. Further ones are
// dropped, so that nothing in the stack ever waits for a frozen guest.
const queueLength = 1024

// A Wire is a network card.
type Wire struct {
	link  link.Link
	queue *channel.Endpoint
	log   *slog.Logger
	stop  context.CancelFunc
	dead  chan struct{}
	pumps sync.WaitGroup

	mu   sync.Mutex
	syns map[uint16][]byte // by source port, for the connections being watched
}

// New returns a card that moves no frames until [Wire.Start].
func New(l link.Link, mac net.HardwareAddr, log *slog.Logger) *Wire {
	queue := channel.New(queueLength, link.MaxFrame, tcpip.LinkAddress(mac))
	queue.LinkEPCapabilities = stack.CapabilityRXChecksumOffload
	return &Wire{link: l, queue: queue, log: log, dead: make(chan struct{}), syns: map[uint16][]byte{}}
}

// Endpoint is the side that faces the stack.
func (w *Wire) Endpoint() stack.LinkEndpoint { return ethernet.New(w.queue) }

// Start moves frames. Of those that arrive, the stack sees the ones that admit accepts.
func (w *Wire) Start(admit func(frame []byte) bool) {
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	w.pumps.Go(func() { w.receive(admit) })
	w.pumps.Go(func() { w.send(ctx) })
}

// Dead is closed once no more frames can arrive.
func (w *Wire) Dead() <-chan struct{} { return w.dead }

// Close closes the link and waits until no frame is on its way.
func (w *Wire) Close() error {
	w.stop()
	err := w.link.Close()
	w.pumps.Wait()
	return err
}

func (w *Wire) receive(admit func([]byte) bool) {
	defer close(w.dead)
	frame := make([]byte, link.MaxFrame)
	for {
		n, err := w.link.Read(frame)
		if err != nil {
			w.log.Debug("the link has ended", "error", err)
			return
		}
		if admit(frame[:n]) {
			packet := newPacket(frame[:n])
			w.queue.InjectInbound(0, packet) // the Ethernet layer finds the protocol
			packet.DecRef()
		}
	}
}

func (w *Wire) send(ctx context.Context) {
	var frame []byte
	for {
		packet := w.queue.ReadContext(ctx)
		if packet == nil {
			return
		}
		frame = frame[:0]
		for _, part := range packet.AsSlices() {
			frame = append(frame, part...)
		}
		if packet.TransportProtocolNumber == header.TCPProtocolNumber {
			w.noteSYN(packet.TransportHeader().Slice(), frame)
		}
		packet.DecRef()
		// A tap refuses frames while it is down. That is loss, which the
		// protocols mend; it is the reader that learns of the link's end.
		_, _ = w.link.Write(frame)
	}
}

// Send queues a whole frame.
func (w *Wire) Send(frame []byte) {
	var list stack.PacketBufferList
	list.PushBack(newPacket(frame))
	_, _ = w.queue.WritePackets(list) // a full queue is loss
	list.DecRef()
}

func newPacket(frame []byte) *stack.PacketBuffer {
	return stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame)})
}
