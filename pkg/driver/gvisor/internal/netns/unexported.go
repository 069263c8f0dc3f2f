package netns

import (
	"reflect"

	"gvisor.dev/gvisor/pkg/atomicbitops"
	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcpconntrack"
)

// This file reaches the fields of gVisor's that have no accessor. If an upgrade
// moves one, a test here fails, or one of those that restore a network or Docker.

func field(object any, name string) reflect.Value {
	f := reflect.ValueOf(object).Elem().FieldByName(name)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}

// subscriberOf gives the one thing in a stack that tells which of the kernel's namespaces it belongs to.
func subscriberOf(s inet.Stack) inet.InterfaceEventSubscriber {
	return field(s, "eventSubscriber").Interface().(inet.InterfaceEventSubscriber)
}

// connectionsOf gives the part of a firewall that can be saved. Saving the whole would lock it for good.
func connectionsOf(tables *stack.IPTables) *stack.ConnTrack {
	return field(tables, "connections").Addr().Interface().(*stack.ConnTrack)
}

// adoptConnections makes the two share one hash table, since each loaded connection points to loaded.
func adoptConnections(fresh, loaded *stack.ConnTrack) {
	for _, name := range []string{"seed", "buckets"} {
		field(fresh, name).Set(field(loaded, name))
	}
	field(loaded, "rng").Set(field(fresh, "rng"))
}

// trackedTCP gives the TCP state of each tracked connection, once for each direction.
func trackedTCP(connections *stack.ConnTrack) (states []*tcpconntrack.TCB) {
	buckets := field(connections, "buckets")
	list, _ := buckets.Type().Elem().FieldByName("tuples")
	head, _ := list.Type.FieldByName("head")
	for i := range buckets.Len() {
		for tuple := buckets.Index(i).FieldByIndex(list.Index).FieldByIndex(head.Index); !tuple.IsNil(); tuple = tuple.Elem().FieldByName("next") {
			states = append(states, (*tcpconntrack.TCB)(tuple.Elem().FieldByName("conn").Elem().FieldByName("tcb").Addr().UnsafePointer()))
		}
	}
	return states
}

func copyHandlers(to, from *tcpconntrack.TCB) {
	for _, name := range []string{"handlerReply", "handlerOriginal"} {
		field(to, name).Set(field(from, name))
	}
}

// closedByRestore tells a socket that gVisor has closed, for want of a route, from one that ended in order.
func closedByRestore(socket *tcp.Endpoint) bool {
	socket.LockUser()
	defer socket.UnlockUser()
	return socket.EndpointState() == tcp.StateClose && field(socket, "closed").Bool()
}

// markReset gives a socket that has failed the error ECONNRESET.
func markReset(socket *tcp.Endpoint) {
	socket.LockUser()
	defer socket.UnlockUser()
	field(socket, "state").Addr().Interface().(*atomicbitops.Uint32).Store(uint32(tcp.StateError))
	field(socket, "hardError").Set(reflect.ValueOf(&tcpip.ErrConnectionReset{}))
}

// A datagramSocket is one for UDP, ICMP or raw IP.
type datagramSocket interface {
	tcpip.SocketOptionsHandler
	SocketOptions() *tcpip.SocketOptions
}

func datagramSocketsToRestore(s *stack.Stack) (sockets []datagramSocket) {
	for _, e := range field(s, "restoredEndpoints").Interface().([]stack.RestoredEndpoint) {
		if socket, ok := e.(datagramSocket); ok && reflect.ValueOf(e).Elem().FieldByName("net").IsValid() {
			sockets = append(sockets, socket)
		}
	}
	return sockets
}

// leaveGroups drops a socket's multicast memberships on some devices.
func leaveGroups(socket datagramSocket, on func(tcpip.NICID) bool) {
	groups := field(field(socket, "net").Addr().Interface(), "multicastMemberships")
	for _, group := range groups.MapKeys() {
		if on(tcpip.NICID(group.FieldByName("nicID").Int())) {
			groups.SetMapIndex(group, reflect.Value{})
		}
	}
}
