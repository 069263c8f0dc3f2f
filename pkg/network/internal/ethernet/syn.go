package ethernet

import (
	"slices"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// WatchSYN keeps a copy of the SYN that leaves from port, until forget is
// called. Each call of repeat sends it again, which netstack itself does only
// after a second. A repeated SYN, unlike a second attempt from another port,
// can never open a second connection.
func (w *Wire) WatchSYN(port uint16) (repeat, forget func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.syns[port] = nil

	repeat = func() {
		w.mu.Lock()
		syn := w.syns[port]
		w.mu.Unlock()
		// Copies would only pile up before a peer that is not reading.
		if syn != nil && w.queue.NumQueued() == 0 {
			w.Send(syn)
		}
	}
	forget = func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.syns, port)
	}
	return repeat, forget
}

func (w *Wire) noteSYN(segment header.TCP, frame []byte) {
	if len(segment) < header.TCPMinimumSize || segment.Flags() != header.TCPFlagSyn {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, watched := w.syns[segment.SourcePort()]; watched {
		w.syns[segment.SourcePort()] = slices.Clone(frame)
	}
}
