// Package netns makes the stacks of a guest's network namespaces, and carries
// them through a capture.
//
// gVisor saves a stack's sockets, but not its devices, routes or firewall, and
// it restores only the first namespace's. This package records the rest before
// a save, and builds it again before the sockets come back.
package netns

import (
	"fmt"
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// A Network is all the network namespaces of a guest.
type Network struct {
	kernel *kernel.Kernel
	clock  tcpip.Clock
	uplink stack.LinkEndpoint

	mu sync.Mutex
	// namespaces are those that still exist. The first is the one that the guest booted in.
	namespaces []*namespace
	// blanks were given to the kernel's namespaces while they loaded.
	blanks []*netstack.Stack
}

// New makes the first namespace, whose eth0 is uplink.
func New(k *kernel.Kernel, clock tcpip.Clock, uplink stack.LinkEndpoint) (*Network, error) {
	n := &Network{kernel: k, clock: clock, uplink: uplink}
	_, err := n.add(bootDevices(), bootRoutes())
	return n, err
}

// Root is the stack of the first namespace.
func (n *Network) Root() inet.Stack { return n.all()[0].stack }

// CreateStack makes the stack of a new namespace. As in Linux, it has only lo, which is down.
func (n *Network) CreateStack() (inet.Stack, error) {
	ns, err := n.add([]*device{newLoopback()}, nil)
	if err != nil {
		return nil, err
	}
	return ns.stack, nil
}

func (n *Network) add(devices []*device, routes []tcpip.Route) (*namespace, error) {
	ns, err := newNamespace(n)
	if err != nil {
		return nil, err
	}
	ns.devices, ns.routes = devices, routes
	if err := ns.build(); err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.namespaces = append(n.namespaces, ns)
	return ns, nil
}

func (n *Network) remove(gone *namespace) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.namespaces = slices.DeleteFunc(n.namespaces, func(ns *namespace) bool { return ns == gone })
}

func (n *Network) all() []*namespace {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.namespaces)
}

func firstError(errs ...tcpip.Error) error {
	for _, err := range errs {
		if err != nil {
			return fmt.Errorf("set up the guest's network: %s", err)
		}
	}
	return nil
}
