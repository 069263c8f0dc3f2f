// Package secrets keeps the values that the host puts into guests' requests,
// apart from every workspace and snapshot.
package secrets

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"sbx/internal/base/problem"
	"sbx/internal/state/netpolicy"
)

const (
	maxName  = 128
	maxValue = 16 << 10
	// MaxGrants is how many secrets a workspace may have.
	MaxGrants = 64
)

// Placeholder is what a guest has in place of a secret. It depends on the name
// alone, so it stays good in the processes of a fork and when the value changes.
func Placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return "sbx_placeholder_" + hex.EncodeToString(sum[:12])
}

// CheckName does not quote a bad name, which may be a value in the wrong place.
func CheckName(name string) error {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_"
	if name == "" || len(name) > maxName || strings.IndexByte(letters, name[0]) < 0 || strings.Trim(name, letters+"0123456789") != "" {
		return problem.New(problem.Invalid, "a secret's name must be that of a variable in the environment").
			Next("use up to %d letters, digits and underscores, like API_TOKEN; a value never goes on the command line", maxName)
	}
	return nil
}

// CheckHeader refuses what cannot be a secret's header. There need not be one.
func CheckHeader(header string) error {
	if header != "" && (!httpguts.ValidHeaderFieldName(header) || len(header) > maxName || strings.EqualFold(header, "Host") || Steers(header)) {
		return problem.New(problem.Invalid, "the host cannot set the header %.140q", header).Next("name one that HTTP itself does not read, like Authorization")
	}
	return nil
}

// Steers reports whether HTTP itself reads a header. A secret has no use in one,
// and the way that the request then fares would tell of its value.
func Steers(header string) bool {
	return slices.Contains([]string{"accept-encoding", "connection", "content-length", "expect", "keep-alive", "proxy-connection", "range", "te", "trailer", "transfer-encoding", "upgrade"}, strings.ToLower(header))
}

// Clean drops the white space that files and pipes put around a value, and
// refuses what a header cannot carry.
func Clean(name, value string) (string, error) {
	value = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
	switch {
	case value == "":
		return "", problem.New(problem.Invalid, "the value of %s is empty", name).Next("give it one")
	case len(value) > maxValue:
		return "", problem.New(problem.Invalid, "the value of %s is longer than %d bytes", name, maxValue).Next("a secret must fit in a request's header")
	case strings.ContainsFunc(value, unicode.IsControl) || !utf8.ValidString(value) || strings.ContainsRune(value, utf8.RuneError):
		return "", problem.New(problem.Invalid, "the value of %s is not one line of text", name).Next("a secret must fit in a request's header")
	}
	return value, nil
}

// ParseHosts reads where a secret may go. Every rule has a port.
func ParseHosts(name string, hosts []string) (netpolicy.Rules, error) {
	rules, err := netpolicy.ParseRules(hosts)
	if err != nil {
		return nil, fmt.Errorf("the host of the secret %s: %w", name, err)
	}
	if len(rules) == 0 {
		return nil, problem.New(problem.Invalid, "the secret %s has no host", name).Next("write --secret %s@api.example.com", name)
	}
	for i, r := range rules {
		if r.Prefix.IsValid() && !r.Prefix.IsSingleIP() || r.Wildcard && !strings.Contains(r.Name, ".") {
			return nil, problem.New(problem.Invalid, "%s is too wide for the secret %s", r, name).Next("name the one server that the secret may be sent to")
		}
		rules[i].Port = cmp.Or(r.Port, 443)
	}
	return rules, nil
}
