package preview

import (
	"sbx/internal/base/problem"
	"sbx/internal/state/netpolicy"
)

// ParseDomain reads the setting or the flag that source names. It may be empty.
func ParseDomain(text, source string) (string, error) {
	domain := netpolicy.Fold(text)
	if domain != "" && (!netpolicy.IsName(domain) || netpolicy.IsNumeric(domain)) {
		return "", problem.New(problem.Invalid, "%s: %.100q is not a DNS name", source, domain).Next("write it like sandboxes.example.com, with no star and no port")
	}
	return domain, nil
}
