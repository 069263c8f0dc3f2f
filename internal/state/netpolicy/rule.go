package netpolicy

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/idna"

	"sbx/internal/base/problem"
)

// A Rule is one entry of a list. It has either a Name or a Prefix.
type Rule struct {
	Name string
	// Wildcard stands for every name below Name, and not for Name itself.
	Wildcard bool
	Prefix   netip.Prefix
	// Port is 0 for any.
	Port uint16
}

// ParseRule reads a name, *.NAME, an address or a CIDR, with an optional :PORT.
func ParseRule(text string) (Rule, error) {
	host := strings.TrimSpace(text)
	bad := func(why, next string) (Rule, error) {
		return Rule{}, problem.New(problem.Invalid, "%.300q %s", text, why).Next("%s", next)
	}
	if strings.Contains(host, "://") || strings.Contains(host, "@") {
		// Not quoted, since it may hold a password.
		return Rule{}, problem.New(problem.Invalid, "an allow or deny entry is a URL, where a host is expected").Next("write its host alone, like example.com or example.com:443")
	}
	var r Rule
	if before, port, err := net.SplitHostPort(host); err == nil {
		if r.Port, err = ParsePort(port); err != nil {
			return bad("has no port after its colon", "write a number from 1 to 65535")
		}
		host = before
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		r.Prefix = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
		return r, nil
	}
	if prefix, err := netip.ParsePrefix(host); err == nil {
		if r.Prefix = prefix.Masked(); r.Prefix.Addr().Is4In6() {
			r.Prefix = netip.PrefixFrom(r.Prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return r, nil
	}
	host, r.Wildcard = strings.CutPrefix(host, "*.")
	if strings.ContainsFunc(host, func(c rune) bool { return c > 127 }) {
		if ascii, err := idna.Lookup.ToASCII(host); err == nil {
			host = ascii
		}
	}
	if r.Name = Fold(host); !IsName(r.Name) || IsNumeric(r.Name) {
		return bad("is not a name, an address or a range", "write it like example.com, *.example.com, 192.0.2.7 or 10.0.0.0/8, with an optional :PORT")
	}
	return r, nil
}

// ParsePort reads a number from 1 to 65535.
func ParsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil || port == 0 {
		return 0, problem.New(problem.Invalid, "%.40q is not a port", text).Next("write a number from 1 to 65535")
	}
	return uint16(port), nil
}

// Fold gives the form in which names are compared: no capitals and no last dot.
// Only ASCII is folded, so that no other letter turns into one of a rule's.
func Fold(name string) string {
	folded := []byte(strings.TrimSuffix(name, "."))
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c + 'a' - 'A'
		}
	}
	return string(folded)
}

// IsName reports whether a folded name is made as host names are.
func IsName(name string) bool {
	return len(name) <= 253 && only(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") && !slices.Contains(strings.Split(name, "."), "")
}

// IsNumeric reports whether some resolvers take a folded name for an address:
// 127.1, 2130706433, 0x7f.0.0.1.
func IsNumeric(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	return only(last, "0123456789") || strings.HasPrefix(last, "0x") && only(last[2:], "0123456789abcdef")
}

func only(s, alphabet string) bool { return strings.Trim(s, alphabet) == "" }

// String gives the one spelling of the rule that is stored and shown.
func (r Rule) String() string {
	host := r.Name
	switch {
	case r.Wildcard:
		host = "*." + r.Name
	case r.Prefix.IsSingleIP():
		host = r.Prefix.Addr().String()
	case r.Prefix.IsValid():
		host = r.Prefix.String()
	}
	if r.Port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(r.Port)))
}

// Covers reports whether the rule applies to a port.
func (r Rule) Covers(port uint16) bool { return r.Port == 0 || r.Port == port }

// Names reports whether the rule is about a folded name, on whatever port.
func (r Rule) Names(name string) bool {
	if r.Wildcard {
		below, found := strings.CutSuffix(name, r.Name)
		return found && len(below) > 1 && below[len(below)-1] == '.'
	}
	return r.Name != "" && r.Name == name
}

// Rules is a list.
type Rules []Rule

// ParseRules reads a list, leaving out repeats.
func ParseRules(entries []string) (Rules, error) {
	if len(entries) > maxRules {
		return nil, problem.New(problem.Invalid, "a list has %d entries, and the limit is %d", len(entries), maxRules).Next("use wildcards or ranges")
	}
	var rules Rules
	for _, entry := range entries {
		r, err := ParseRule(entry)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(rules, r) {
			rules = append(rules, r)
		}
	}
	return rules, nil
}

// Strings spells each rule.
func (rules Rules) Strings() (entries []string) {
	for _, r := range rules {
		entries = append(entries, r.String())
	}
	return entries
}

// HasName reports whether a rule is about a folded name and that port.
func (rules Rules) HasName(name string, port uint16) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.Covers(port) && r.Names(name) })
}

// HasAddr reports whether a rule is about an address and that port.
func (rules Rules) HasAddr(addr netip.Addr, port uint16) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.Covers(port) && r.Prefix.Contains(addr) })
}

// HasHost is HasAddr for an address, and HasName for anything else.
func (rules Rules) HasHost(host string, port uint16) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return rules.HasAddr(addr.Unmap(), port)
	}
	return rules.HasName(host, port)
}

// AnyName reports whether any rule for that port is about names.
func (rules Rules) AnyName(port uint16) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.Name != "" && r.Covers(port) })
}
