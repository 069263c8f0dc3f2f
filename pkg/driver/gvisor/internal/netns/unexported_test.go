package netns

import (
	"math/rand"
	"testing"

	"gvisor.dev/gvisor/pkg/sentry/inet"
	"gvisor.dev/gvisor/pkg/sentry/socket/netstack"
	"gvisor.dev/gvisor/pkg/tcpip/faketime"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

func TestAStackNamesItsSubscriber(t *testing.T) {
	s, subscriber := new(netstack.Stack), inet.NewNetlinkMcastTable()
	if s.AddInterfaceEventSubscriber(subscriber); subscriberOf(s) != subscriber {
		t.Fatalf("got %v", subscriberOf(s))
	}
}

func TestAdoptedConnectionsAreShared(t *testing.T) {
	firewall := func(seed int64) *stack.ConnTrack {
		tables := stack.DefaultTables(faketime.NewManualClock(), rand.New(rand.NewSource(seed)))
		tables.ForceReplaceTable(stack.NATID, stack.EmptyNATTable(), false)
		return connectionsOf(tables)
	}
	fresh, loaded := firewall(1), firewall(2)
	adoptConnections(fresh, loaded)
	if field(fresh, "buckets").Pointer() != field(loaded, "buckets").Pointer() || field(fresh, "buckets").Len() == 0 {
		t.Error("each has its own hash table")
	}
	for _, name := range []string{"seed", "rng"} {
		if !field(fresh, name).Equal(field(loaded, name)) {
			t.Errorf("each has its own %s", name)
		}
	}
}
