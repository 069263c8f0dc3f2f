package dns

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"sbx/internal/state/netpolicy"
)

// mayResolve keeps out of the log what a resolver asks besides the name that
// its caller wants: that name's IPv6 address, and the name under each search domain.
func (s *Server) mayResolve(q query) bool {
	name := netpolicy.Fold(q.question.Name.String())
	if s.gate.MayResolve(name, true) {
		return true
	}
	searched := slices.ContainsFunc(s.host.Resolvers().Search, func(domain string) bool {
		stem, found := strings.CutSuffix(name, "."+netpolicy.Fold(domain))
		return found && strings.Contains(stem, ".")
	})
	return s.gate.MayResolve(name, searched || q.question.Type == dnsmessage.TypeAAAA)
}

// learn tells the gate of the addresses in a reply, and reports whether the guest may have it.
func (s *Server) learn(q query, reply []byte) bool {
	var p dnsmessage.Parser
	if _, err := p.Start(reply); err != nil || p.SkipAllQuestions() != nil {
		return true
	}
	answers, _ := p.AllAnswers() // the guest gains nothing by an address that the gate has not learnt
	for _, answer := range answers {
		if alias, ok := answer.Body.(*dnsmessage.CNAMEResource); ok && !s.gate.MayFollow(netpolicy.Fold(alias.CNAME.String())) {
			return false
		}
	}
	for _, answer := range answers {
		if a, ok := answer.Body.(*dnsmessage.AResource); ok {
			s.gate.Learn(netpolicy.Fold(q.question.Name.String()), netip.AddrFrom4(a.A))
		}
	}
	return true
}
