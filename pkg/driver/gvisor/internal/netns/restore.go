package netns

import (
	"slices"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// CreateStackForRestore is called by each of the kernel's namespaces as it
// loads, to replace its saved stack. It does not say which it is, so it gets a
// blank, which becomes the saved stack once all is loaded.
func (n *Network) CreateStackForRestore() (inet.Stack, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	blank := new(netstack.Stack)
	n.blanks = append(n.blanks, blank)
	return blank, nil
}

func (n *Network) fillBlanks() error {
	namespaces := n.all()
	for _, blank := range n.blanks {
		subscriber := subscriberOf(blank)
		if i := slices.IndexFunc(namespaces, func(ns *namespace) bool { return subscriberOf(ns.stack) == subscriber }); i >= 0 {
			*blank = *netstack.NewStack(namespaces[i].stack.Stack, n.kernel.UniqueID())
			blank.AddInterfaceEventSubscriber(subscriber)
			namespaces[i].stack = blank
			continue
		}
		// The namespace has ended, though something still points to it.
		ended, err := newNamespace(n)
		if err != nil {
			return err
		}
		blank.Stack = ended.stack.Stack
		blank.Destroy()
	}
	n.blanks = nil
	return nil
}

// A Restoration is the network's part in the kernel's load.
type Restoration struct {
	// Uplink takes the place of the one that was saved.
	Uplink stack.LinkEndpoint

	network *Network
	// sockets are the TCP sockets that were open at the capture.
	sockets []*tcp.Endpoint
	routes  []*stack.Route
}

// ConfigureNetwork is called by the kernel, just before it restores the first namespace's sockets.
func (r *Restoration) ConfigureNetwork(root inet.Stack) error {
	n := namespaceOf(root).network
	r.network, n.uplink = n, r.Uplink
	if err := n.fillBlanks(); err != nil {
		return err
	}
	namespaces := n.all()
	for _, ns := range namespaces {
		ns.stack.ResetConfig()
		if err := ns.buildFirewall(); err != nil {
			return err
		}
	}
	for i, ns := range namespaces {
		if err := ns.build(); err != nil {
			return err
		}
		r.prepareSockets(ns.stack.Stack)
		ns.prepareDatagramSockets()
		// A stack's Restore ends by waiting for the sockets of all stacks. So each
		// starts the next one's from within, in the guise of its last socket.
		if i+1 < len(namespaces) {
			ns.stack.Stack.RegisterRestoredEndpoint(step(namespaces[i+1].stack.Restore))
		}
	}
	for _, e := range n.vethEnds() {
		e.hold()
	}
	return nil
}

func (r *Restoration) prepareSockets(s *stack.Stack) {
	for _, socket := range s.RegisteredEndpoints() {
		if socket, ok := socket.(*tcp.Endpoint); ok {
			r.sockets = append(r.sockets, socket)
		}
	}
	// The accepting end of a connection to one of the stack's own addresses finds its route
	// only while the other end's route lends that address to lo, and it may come back first.
	for _, addresses := range s.AllAddresses() {
		for _, a := range addresses {
			if route, err := s.FindRoute(0, a.AddressWithPrefix.Address, a.AddressWithPrefix.Address, a.Protocol, false); err == nil {
				r.routes = append(r.routes, route)
			}
		}
	}
}

// prepareDatagramSockets is for those that refer to a device or an address which has gone.
func (ns *namespace) prepareDatagramSockets() {
	for _, socket := range datagramSocketsToRestore(ns.stack.Stack) {
		// gVisor closes such a socket before it has done this, and a setsockopt would then panic.
		socket.SocketOptions().InitHandler(socket, ns.stack.Stack, tcpip.GetStackSendBufferLimits, tcpip.GetStackReceiveBufferLimits)
		// A group on a deleted device is no reason to close one.
		leaveGroups(socket, func(id tcpip.NICID) bool {
			return !slices.ContainsFunc(ns.devices, func(d *device) bool { return d.id == id })
		})
	}
}

type step func()

func (s step) Restore(*stack.Stack) { s() }

// Finish follows the kernel's load, and lets frames flow.
func (r *Restoration) Finish() (*Network, error) {
	n := r.network
	for _, ns := range n.all() {
		// Taps are back only now.
		if err := ns.joinBridges(true); err != nil {
			return nil, err
		}
	}
	for _, route := range r.routes {
		route.Release()
	}
	for _, socket := range r.sockets {
		if socket.EndpointState() == tcp.StateError || closedByRestore(socket) {
			// It led outside or has no route, and gVisor has ended it. A reader must not take that for the end of the data.
			markReset(socket)
		} else {
			// It has no timer running. This starts them if it has data waiting.
			socket.OnDelayOptionSet(false)
		}
	}
	n.release()
	return n, nil
}
