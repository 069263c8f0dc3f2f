package egress

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"sbx/internal/base/link"
	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/sniff"
)

// Reasons for a denial, which complete "it is ...".
const (
	OverLimit  = "over the workspace's limit of connections"
	noEgress   = "outside, and egress is none"
	notAllowed = "not on the allowlist"
	denied     = "on the deny list"
	theHost    = "the host itself"
	closedPort = "a port of the host that --host-port has not opened"
)

// HostAddr is the address of [netpolicy.HostName].
func HostAddr() netip.Addr { return link.GuestIP.Next() }

// facts is what is known of a flow.
type facts struct {
	Target
	// byName says that Host is a folded name, and not an address.
	byName bool
	// addrs is empty until a name has been looked up.
	addrs []netip.Addr
	// unresolved says that only the host's proxy knows the address.
	unresolved bool
	// names are those under which the guest knows the address, the latest first.
	names []string
	// claim is nil until the guest has spoken, and always for UDP.
	claim *sniff.Claim
}

func (f *facts) toHost() bool { return f.Host == netpolicy.HostName || f.Host == HostAddr().String() }

func (f *facts) web() bool { return f.Port == 80 || f.Port == 443 }

// owesName reports whether the server can be expected to choose a site by what
// the guest says. An address alone then proves nothing, since many sites share one.
func (f *facts) owesName() bool {
	switch {
	case f.claim == nil:
		return f.Network == "udp" && f.web() // QUIC, whose clients fall back to TCP
	case f.claim.Protocol == sniff.SSH:
		return false
	}
	return f.web() || f.claim.Name != "" || f.claim.Protocol == sniff.HTTP || f.claim.Protocol == sniff.Garbled
}

// judge applies every rule. It gives the best name for the flow, and the
// reason if it is denied.
func (r *rules) judge(ctx context.Context, f *facts) (name, reason string) {
	if f.toHost() {
		return netpolicy.HostName, r.judgeHostPort(f.Target)
	}
	var stated string
	if f.claim != nil {
		stated = f.claim.Name
	}
	name = cmp.Or(stated, cmp.Or(f.names...))
	if f.byName {
		if reason := cmp.Or(forbiddenName(f.Host), r.judgeName(f.Host, f.Port)); reason != "" {
			return f.Host, reason
		}
	}
	if f.unresolved && r.Mode == api.EgressPublic {
		return name, "a name that only the proxy resolves, and so not known to be public"
	}
	for _, addr := range f.addrs {
		if reason := r.judgeAddr(addr, f.Port); reason != "" {
			return name, reason
		}
	}
	if reason := r.judgeName(stated, f.Port); stated != "" && reason == denied {
		return name, reason
	}
	return r.judgeByNames(ctx, f, stated)
}

// judgeByNames asks whether the address is that of an allowed name, and not of a denied one.
func (r *rules) judgeByNames(ctx context.Context, f *facts, stated string) (name, reason string) {
	name = cmp.Or(stated, cmp.Or(f.names...))
	byAddress := r.Mode != api.EgressAllow ||
		len(f.addrs) > 0 && !slices.ContainsFunc(f.addrs, func(addr netip.Addr) bool { return !r.Allow.HasAddr(plain(addr), f.Port) })
	anyDenied := r.Deny.AnyName(f.Port)
	if byAddress && !anyDenied {
		return name, ""
	}

	good := r.allowedOf(f.names, f.Port)
	if len(good) == 0 && !byAddress {
		// A restored guest may remember an answer that this stack never gave.
		if good = r.allowedOf(r.namesAt(ctx, r.Allow, f), f.Port); len(good) == 0 {
			return name, notAllowed
		}
		f.names = slices.Concat(good, f.names)
	}
	name = cmp.Or(stated, cmp.Or(good...), name)
	switch {
	case stated != "" && r.AllowsName(stated, f.Port) && (slices.Contains(good, stated) || r.leadsTo(ctx, stated, f.addrs)):
		return name, ""
	case f.claim == nil && f.Network == "tcp" && len(good) > 0:
		return name, "" // nothing reaches the server before the guest's claim has been judged
	case !byAddress && stated != "" && !r.AllowsName(stated, f.Port):
		return name, notAllowed
	case !byAddress && stated != "":
		return name, "not at the address that was dialled"
	case f.owesName() && (!byAddress || f.claim == nil || f.claim.Protocol == sniff.Garbled):
		return name, "under rules for names, and the connection states none that can be read"
	}
	isDenied := func(name string) bool { return r.Deny.HasName(name, f.Port) }
	if at := slices.IndexFunc(f.names, isDenied); at >= 0 {
		return name, "at the address of the denied " + f.names[at]
	}
	if bad := r.namesAt(ctx, r.Deny, f); len(bad) > 0 {
		return name, "at the address of the denied " + bad[0]
	}
	return name, ""
}

func (r *rules) allowedOf(names []string, port uint16) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !r.AllowsName(name, port) })
}

func (r *rules) judgeName(name string, port uint16) string {
	switch {
	case r.Mode == api.EgressNone:
		return noEgress
	case r.Deny.HasName(name, port):
		return denied
	case !r.AllowsName(name, port):
		return notAllowed
	}
	return ""
}

func (r *rules) judgeAddr(addr netip.Addr, port uint16) string {
	if reason := r.forbidden(addr); reason != "" {
		return reason
	}
	switch addr = plain(addr); {
	case r.Mode == api.EgressNone:
		return noEgress
	case r.Deny.HasAddr(addr, port):
		return denied
	case r.Mode == api.EgressPublic && !public(addr):
		return "a private address, and egress is public"
	}
	return ""
}

// forbidden says what addr is, if no policy opens it.
func (r *rules) forbidden(addr netip.Addr) string {
	if addr.Zone() == "" {
		addr = plain(addr)
	}
	if reason := forbiddenAddr(addr); reason != "" {
		return reason
	}
	switch own, err := r.host.Owns(addr); {
	case err != nil:
		return fmt.Sprintf("not known to be outside the host (%v)", err)
	case own:
		return theHost
	}
	return ""
}

func (r *rules) judgeHostPort(t Target) string {
	switch {
	case r.Deny.HasName(netpolicy.HostName, t.Port):
		return denied
	case t.Network != "tcp" || !slices.Contains(r.HostPorts, t.Port):
		return closedPort
	}
	return ""
}

// MayResolve reports whether the guest may have a folded name looked up. It
// records a refusal, unless it is to be quiet.
func (g *Gate) MayResolve(name string, quiet bool) bool {
	r := g.rules.Load()
	reason := r.judgeLookup(name)
	if reason == "" && r.ceiling != nil {
		reason = byCeiling(r.ceiling.judgeLookup(name))
	}
	if reason == "" {
		return true
	}
	if !quiet {
		_ = g.Deny(Target{Network: "dns", Host: name}, reason)
	}
	return false
}

func (r *rules) judgeLookup(name string) string {
	// No rule has port 0, so only those for every port apply.
	reason := r.judgeName(name, 0)
	if reason == notAllowed && slices.ContainsFunc(r.Allow, func(rule netpolicy.Rule) bool { return rule.Names(name) }) {
		return ""
	}
	return reason
}

// MayFollow reports whether an answer may lead by way of an alias. An allowed
// name may have any that is not denied.
func (g *Gate) MayFollow(alias string) bool {
	r := g.rules.Load()
	isDenied := r.Deny.HasName(alias, 0) || r.ceiling != nil && r.ceiling.Deny.HasName(alias, 0)
	return !isDenied || g.MayResolve(alias, false)
}
