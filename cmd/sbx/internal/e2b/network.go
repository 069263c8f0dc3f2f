package e2b

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
)

// A network is a sandbox's rules, in E2B's own terms.
type network struct {
	outbound
	AllowPublicTraffic   *bool    `json:"allowPublicTraffic,omitempty"`
	ExposeLocalhostPorts *bool    `json:"exposeLocalhostPorts,omitempty"`
	MaskRequestHost      string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts           []uint16 `json:"httpsPorts,omitempty"`
}

// outbound is the part that can be changed later.
type outbound struct {
	AllowOut    []string                   `json:"allowOut,omitempty"`
	DenyOut     []string                   `json:"denyOut,omitempty"`
	Rules       map[string][]hostRule      `json:"rules,omitempty"`
	DNSServers  []string                   `json:"dnsServers,omitempty"`
	EgressProxy map[string]json.RawMessage `json:"egressProxy,omitempty"`
}

type hostRule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform"`
}

func (n network) speaksTLS(port uint16) bool { return slices.Contains(n.HTTPSPorts, port) }

func maskedHost(mask string, port uint16) string {
	return strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(int(port)))
}

// containment gives what holds a sandbox to its record.
func (s *Server) containment(r record) (c api.Containment, err error) {
	switch n := r.Network; {
	case n.EgressProxy != nil:
		return c, unsupported("an egress proxy for one sandbox").Next("the daemon's HTTPS_PROXY applies to all")
	case n.DNSServers != nil:
		return c, unsupported("a choice of DNS servers").Next("leave it out: the host resolves the names that are allowed")
	case n.ExposeLocalhostPorts != nil && !*n.ExposeLocalhostPorts:
		return c, unsupported("hiding the ports of a sandbox's loopback").Next("turn public traffic off, so that every port needs a token")
	case !httpguts.ValidHostHeader(maskedHost(n.MaskRequestHost, 1)):
		return c, invalid("%.200q cannot stand for a request's host", n.MaskRequestHost)
	}
	if c.Egress, err = egressOf(r.Network.outbound, r.Internet == nil || *r.Internet, s.Defaults.Egress.Mode); err != nil {
		return c, err
	}
	c.Secrets, err = s.grants(r.Network.Rules)
	return c, err
}

// egressOf turns E2B's lists, in which allow wins, into a policy, in which deny does. It opens no more than the host's mode.
func egressOf(o outbound, internet bool, most api.EgressMode) (api.Egress, error) {
	everything := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	allowed := slices.Clone(o.AllowOut)
	if at := slices.Index(allowed, "*"); at >= 0 {
		allowed[at] = everything.String()
	}
	allow, err := netpolicy.ParseRules(allowed)
	if err != nil {
		return api.Egress{}, err
	}
	deny, err := netpolicy.ParseRules(o.DenyOut)
	if err != nil {
		return api.Egress{}, err
	}
	named := func(r netpolicy.Rule) bool { return r.Name != "" }
	closed := !internet || slices.Contains(deny, netpolicy.Rule{Prefix: everything})
	switch {
	case !closed && slices.ContainsFunc(allow, named):
		return api.Egress{}, invalid("allowing a name limits nothing while all traffic is allowed").Next("deny 0.0.0.0/0 too")
	case most == api.EgressNone || most == api.EgressAllow || closed && len(allow) == 0:
		return api.Egress{Mode: api.EgressNone}, nil
	case closed && most == api.EgressPublic:
		return api.Egress{Mode: api.EgressAllow, Allow: allow.Strings(), Deny: privateRanges()}, nil
	case closed:
		return api.Egress{Mode: api.EgressAllow, Allow: allow.Strings()}, nil
	}
	for _, exception := range allow {
		if exception.Port != 0 && len(deny) > 0 {
			return api.Egress{}, unsupported("a port in an exception to a denied range").Next("deny 0.0.0.0/0, or leave the port out")
		}
		var rest netpolicy.Rules
		for _, rule := range deny {
			if named(rule) {
				rest = append(rest, rule)
				continue
			}
			for _, part := range without(rule.Prefix, exception.Prefix) {
				rest = append(rest, netpolicy.Rule{Prefix: part, Port: rule.Port})
			}
		}
		if deny = rest; len(deny) > maxDenied {
			return api.Egress{}, invalid("the exceptions split the denied ranges into more than %d", maxDenied).Next("deny 0.0.0.0/0, and allow what is needed")
		}
	}
	if most == "" {
		most = api.EgressOpen
	}
	return api.Egress{Mode: most, Deny: deny.Strings()}, nil
}

// maxDenied is as many rules as an egress policy takes.
const maxDenied = 1000

// privateRanges are those that the mode public closes.
func privateRanges() []string {
	return []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"fc00::/7", "fec0::/10", "2001::/32", "2002::/16"}
}

// without gives the ranges that cover what is in whole and not in hole.
func without(whole, hole netip.Prefix) (rest []netip.Prefix) {
	if !whole.Overlaps(hole) {
		return []netip.Prefix{whole}
	}
	// Each step down from the one to the other leaves a half aside.
	for bit := whole.Bits(); bit < hole.Bits(); bit++ {
		raw := hole.Addr().AsSlice()
		raw[bit/8] ^= 0x80 >> (bit % 8)
		other, _ := netip.AddrFromSlice(raw)
		rest = append(rest, netip.PrefixFrom(other, bit+1).Masked())
	}
	return rest
}

// setNetwork replaces the outbound rules, as a whole.
func (s *Server) setNetwork(c *call) error {
	var asked struct {
		outbound
		Internet *bool `json:"allow_internet_access"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) error {
		box.Network.outbound, box.Internet = asked.outbound, asked.Internet
		next, err := s.containment(box.record)
		if err != nil {
			return err
		}
		before, err := s.Client.Egress(c.ctx, box.Name)
		if err != nil {
			return err
		}
		change := api.EgressChange{Egress: next.Egress, Secrets: next.Secrets, Remove: slices.Compact(slices.Sorted(slices.Values(slices.Concat(before.Allow, before.Deny))))}
		for _, granted := range before.Secrets {
			if strings.HasPrefix(granted.Name, grantPrefix+"HEADER_") || strings.HasPrefix(granted.Name, grantPrefix+"SEC_") {
				change.RemoveSecrets = append(change.RemoveSecrets, granted.Name)
			}
		}
		if _, err := s.Client.ChangeEgress(s.ctx, box.Name, change); err != nil {
			return err
		}
		if err := s.sandboxes.put(box.ID, box.record); err != nil {
			return err
		}
		return c.reply(http.StatusNoContent, nil)
	})
}
