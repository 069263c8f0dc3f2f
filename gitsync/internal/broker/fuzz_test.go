package broker

import (
	"bytes"
	"strings"
	"testing"
)

// FuzzRequest checks that a push names only refs that the host's git can take
// for nothing else, and that a fetch asks only for what it spells out.
func FuzzRequest(f *testing.F) {
	a, b := strings.Repeat("a", 40), strings.Repeat("b", 40)
	for _, lines := range [][]string{
		{"shallow " + a, a + " " + b + " refs/heads/main\x00side-band-64k atomic"},
		{a + " " + b + " refs/heads/a:refs/heads/b"},
		{a + " " + b + " --mirror"},
		{a + " " + b + " refs/heads/../x\n"},
		{"want " + a + " thin-pack\n", "done\n"},
	} {
		var request []byte
		for _, line := range lines {
			request = packet(request, line)
		}
		f.Add(append(request, flush...))
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		for hash := range wants(request) {
			if !bytes.Contains(bytes.ToLower(request), []byte(hash.String())) {
				t.Errorf("it wants %s", hash)
			}
		}
		c, _ := readCommands(bytes.NewReader(request))
		for _, u := range c.updates {
			if !strings.HasPrefix(u.Ref, "refs/") || strings.Contains(u.Ref, "..") || strings.ContainsAny(u.Ref, ":*^~ \\\x00\r\n") {
				t.Errorf("it pushes %q", u.Ref)
			}
		}
	})
}
