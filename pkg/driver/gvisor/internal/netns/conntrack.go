package netns

import (
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcpconntrack"
)

// recordConnections keeps what the firewall tracks, without which it would not translate an open connection's packets.
func (ns *namespace) recordConnections() {
	if tables := ns.stack.Stack.IPTables(); tables.Modified() {
		ns.tracked = connectionsOf(tables)
	}
}

func restoreConnections(tables *stack.IPTables, loaded *stack.ConnTrack) {
	adoptConnections(connectionsOf(tables), loaded)
	// A loaded connection lacks the functions that follow its segments. It gets those of one that has come as far.
	var connecting, open tcpconntrack.TCB
	connecting.Init(segment(header.TCPFlagSyn), 0)
	open.Init(segment(header.TCPFlagSyn), 0)
	open.UpdateStateReply(segment(header.TCPFlagSyn|header.TCPFlagAck), 0)
	for _, state := range trackedTCP(loaded) {
		if state.State() == tcpconntrack.ResultConnecting {
			copyHandlers(state, &connecting)
		} else if !state.IsEmpty() {
			copyHandlers(state, &open)
		}
	}
}

func segment(flags header.TCPFlags) header.TCP {
	s := make(header.TCP, header.TCPMinimumSize)
	s.Encode(&header.TCPFields{AckNum: 1, DataOffset: header.TCPMinimumSize, Flags: flags})
	return s
}
