package netns

import (
	"slices"

	"gvisor.dev/gvisor/pkg/sentry/socket/netfilter"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// spareLocalPackets amends a filter table that was just set. gVisor shows the
// FORWARD chain a packet for the address of another of the stack's own devices,
// as Linux does not. Docker's rules would then cut its networks off from
// host.docker.internal. Such a packet still goes through INPUT.
func spareLocalPackets(s *stack.Stack, set *table) {
	tables := s.IPTables()
	if tableName(set.request) != "filter" || !tables.Modified() {
		return
	}
	filter := tables.GetTable(stack.FilterID, set.ipv6)
	chain := filter.BuiltinChains[stack.Forward]
	filter.BuiltinChains[stack.Forward] = len(filter.Rules)
	filter.Rules = append(slices.Clip(filter.Rules),
		stack.Rule{Matchers: []stack.Matcher{toLocal{s}}, Target: &stack.AcceptTarget{}},
		stack.Rule{Target: &netfilter.JumpTarget{RuleNum: chain}},
		stack.Rule{Target: &stack.ReturnTarget{}},
	)
	tables.ReplaceTable(stack.FilterID, filter, set.ipv6)
}

type toLocal struct{ stack *stack.Stack }

func (m toLocal) Match(_ stack.Hook, packet *stack.PacketBuffer, _, _ string) (matches, drop bool) {
	return m.stack.CheckLocalAddress(0, packet.NetworkProtocolNumber, packet.Network().DestinationAddress()) != 0, false
}
