package egress

import (
	"cmp"
	"context"
	"strings"

	"sbx/internal/state/netpolicy"
)

// aboveCeiling ends the reason of a denial that no change of the workspace's own policy lifts.
const aboveCeiling = ", by the tenant's egress ceiling"

func byCeiling(reason string) string {
	if reason == "" {
		return ""
	}
	return reason + aboveCeiling
}

func isByCeiling(reason string) bool { return strings.HasSuffix(reason, aboveCeiling) }

// judgeAll lets a flow through only if the policy and its ceiling both do. Each is judged
// whole, since no single policy says what, for instance, "public" and a list of names leave.
func (r *rules) judgeAll(ctx context.Context, f *facts) (name, reason string) {
	if name, reason = r.judge(ctx, f); reason != "" || r.ceiling == nil {
		return name, reason
	}
	capped, reason := r.ceiling.judge(ctx, f)
	return cmp.Or(name, capped), byCeiling(reason)
}

// underCeiling gives p with no higher limits than its ceiling has.
func underCeiling(p netpolicy.Policy) netpolicy.Policy {
	if c := p.Ceiling; c != nil {
		p.MaxConnections = min(p.MaxConnections, c.MaxConnections)
		if c.BandwidthBytes > 0 {
			p.BandwidthBytes = min(cmp.Or(p.BandwidthBytes, c.BandwidthBytes), c.BandwidthBytes)
		}
	}
	return p
}
