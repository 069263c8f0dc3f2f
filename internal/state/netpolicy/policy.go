// Package netpolicy reads, checks and changes egress policies. A workspace's
// network enforces them.
package netpolicy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// HostName is the guest's name for the opened ports of the host's loopback.
const HostName = "host.sbx.internal"

const (
	maxRules     = 1000
	minBandwidth = units.KiB

	// Each connection may hold 2 MiB of the host's memory and a descriptor.
	usualConnections = 1024
	maxConnections   = 16384
)

// A Policy is a checked [api.Egress], with its defaults filled in.
type Policy struct {
	Mode           api.EgressMode
	Allow, Deny    Rules
	HostPorts      []uint16
	BandwidthBytes int64
	MaxConnections int
	// Ceiling, unless it is nil, must allow whatever this allows. Only a network heeds it.
	Ceiling *Policy
}

// Parse checks a policy.
func Parse(e api.Egress) (Policy, error) {
	p := Policy{
		Mode: modeOf(e), HostPorts: slices.Compact(slices.Sorted(slices.Values(e.HostPorts))),
		BandwidthBytes: e.BandwidthBytes, MaxConnections: cmp.Or(e.MaxConnections, usualConnections),
	}
	switch {
	case !slices.Contains([]api.EgressMode{api.EgressOpen, api.EgressPublic, api.EgressAllow, api.EgressNone}, p.Mode):
		return p, problem.New(problem.Invalid, "there is no egress mode %.40q", p.Mode).Next("choose open, public, allow or none")
	case slices.Contains(p.HostPorts, 0):
		return p, problem.New(problem.Invalid, "0 is not a port").Next("write a number from 1 to 65535")
	case p.BandwidthBytes != 0 && p.BandwidthBytes < minBandwidth:
		return p, problem.New(problem.Invalid, "a bandwidth of %d bytes a second is too little", p.BandwidthBytes).Next("choose --bandwidth 1K or more, or --egress none")
	case p.MaxConnections < 1 || p.MaxConnections > maxConnections:
		return p, problem.New(problem.Invalid, "a workspace cannot be limited to %d connections", p.MaxConnections).Next("choose --max-connections from 1 to %d", maxConnections)
	}
	var err error
	if p.Allow, err = ParseRules(e.Allow); err != nil {
		return p, fmt.Errorf("--allow: %w", err)
	}
	for _, r := range p.Allow {
		if r.Name == HostName || r.Name == "localhost" || r.Prefix.Addr().IsLoopback() {
			return p, problem.New(problem.Invalid, "--allow: %s is the host itself, which --allow cannot open", r).Next("use --host-port PORT, and reach it as %s", HostName)
		}
	}
	if p.Deny, err = ParseRules(e.Deny); err != nil {
		return p, fmt.Errorf("--deny: %w", err)
	}
	return p, nil
}

// ParseCeiling is Parse, but sets no limit on connections that e does not.
func ParseCeiling(e api.Egress) (*Policy, error) {
	e.MaxConnections = cmp.Or(e.MaxConnections, maxConnections)
	p, err := Parse(e)
	return &p, err
}

func modeOf(e api.Egress) api.EgressMode {
	if e.Mode == "" && len(e.Allow) > 0 {
		return api.EgressAllow
	}
	return cmp.Or(e.Mode, api.EgressOpen)
}

// Egress is the policy as it is stored and shown.
func (p Policy) Egress() api.Egress {
	return api.Egress{
		Mode: p.Mode, Allow: p.Allow.Strings(), Deny: p.Deny.Strings(), HostPorts: p.HostPorts,
		BandwidthBytes: p.BandwidthBytes, MaxConnections: p.MaxConnections,
	}
}

// String is one line for the audit log.
func (p Policy) String() string {
	parts := []string{"egress " + string(p.Mode)}
	if p.Mode == api.EgressAllow && len(p.Allow) > 0 {
		parts = append(parts, "allow "+strings.Join(p.Allow.Strings(), ","))
	}
	if len(p.Deny) > 0 {
		parts = append(parts, "deny "+strings.Join(p.Deny.Strings(), ","))
	}
	for _, port := range p.HostPorts {
		parts = append(parts, fmt.Sprint("host-port ", port))
	}
	if p.BandwidthBytes > 0 {
		parts = append(parts, "bandwidth "+units.FormatSize(p.BandwidthBytes))
	}
	if p.MaxConnections != usualConnections {
		parts = append(parts, fmt.Sprint("max-connections ", p.MaxConnections))
	}
	return strings.Join(parts, "; ")
}

// AllowsName reports whether the policy has nothing against a folded name on
// that port. Its addresses are judged apart.
func (p Policy) AllowsName(name string, port uint16) bool {
	return p.Mode != api.EgressNone && !p.Deny.HasName(name, port) && (p.Mode != api.EgressAllow || p.Allow.HasName(name, port))
}

// Change gives the policy that results from changing another.
func Change(from api.Egress, c api.EgressChange) (Policy, error) {
	if len(c.Allow) > 0 && modeOf(c.Egress) != api.EgressAllow {
		return Policy{}, problem.New(problem.Invalid, "--allow contradicts --egress %.40s", c.Mode).Next("leave out --egress; with --allow, only its entries are open")
	}
	p, err := Parse(from)
	if err != nil {
		return p, err
	}
	removals, err := ParseRules(c.Remove)
	if err != nil {
		return p, fmt.Errorf("--remove: %w", err)
	}
	for _, r := range removals {
		if !p.remove(r) {
			return p, problem.New(problem.NotFound, "the policy has no entry %s", r).Next("`sbx egress NAME` lists the entries; --deny forbids something else")
		}
	}
	e := p.Egress()
	if c.Mode != "" || len(c.Allow) > 0 {
		e.Mode = modeOf(c.Egress)
	}
	if c.LiftBandwidth {
		e.BandwidthBytes = 0
	}
	e.Allow, e.Deny, e.HostPorts = append(e.Allow, c.Allow...), append(e.Deny, c.Deny...), append(e.HostPorts, c.HostPorts...)
	e.BandwidthBytes, e.MaxConnections = cmp.Or(c.BandwidthBytes, e.BandwidthBytes), cmp.Or(c.MaxConnections, e.MaxConnections)
	return Parse(e)
}

func (p *Policy) remove(r Rule) (found bool) {
	size := func() int { return len(p.Allow) + len(p.Deny) + len(p.HostPorts) }
	before, same := size(), func(other Rule) bool { return other == r }
	p.Allow, p.Deny = slices.DeleteFunc(p.Allow, same), slices.DeleteFunc(p.Deny, same)
	p.HostPorts = slices.DeleteFunc(p.HostPorts, func(port uint16) bool { return r.Names(HostName) && r.Covers(port) })
	return size() < before
}
