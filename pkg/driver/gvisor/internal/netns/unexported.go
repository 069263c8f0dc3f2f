package netns

import (
	"reflect"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// This file reaches the fields of gVisor's that have no accessor. Tests fail if an upgrade moves one.

func field(object any, name string) reflect.Value {
	f := reflect.ValueOf(object).Elem().FieldByName(name)
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}

// subscriberOf gives the one thing in a stack that tells which of the kernel's namespaces it belongs to.
func subscriberOf(s inet.Stack) any { return field(s, "eventSubscriber").Interface() }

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

// markReset gives a socket that has failed the error ECONNRESET.
func markReset(socket *tcp.Endpoint) {
	socket.LockUser()
	defer socket.UnlockUser()
	field(socket, "hardError").Set(reflect.ValueOf(&tcpip.ErrConnectionReset{}))
}
