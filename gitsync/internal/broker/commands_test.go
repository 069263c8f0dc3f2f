package broker

import (
	"bytes"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// FuzzCommands checks that whatever passes the parser and a rule is, as a refspec, one branch under that rule.
func FuzzCommands(f *testing.F) {
	hashes := strings.Repeat("0", 40) + " " + strings.Repeat("a", 40) + " "
	for _, lines := range [][]string{
		{hashes + "refs/heads/agent/x\x00 side-band-64k atomic", hashes + "refs/tags/v1\n"},
		{"shallow " + strings.Repeat("b", 40), hashes + "refs/heads/agent/../main"},
		{hashes + "refs/heads/agent/x:refs/heads/main"}, {hashes + "refs/heads/agent/*"}, {"push-cert\x00"}, {hashes},
	} {
		var request []byte
		for _, line := range lines {
			request = packet(request, line)
		}
		f.Add(append(request, flush...))
	}
	f.Add([]byte("0001ffff"))
	f.Fuzz(func(t *testing.T, request []byte) {
		wants(request)
		c, err := readCommands(bytes.NewReader(request))
		if err != nil {
			return
		}
		for _, u := range c.updates {
			plain := !strings.ContainsAny(u.Ref, ":*^~\\ \n\x00") && !strings.Contains(u.Ref, "..")
			if !plain || (refusal("agent/*", u.Ref) == "") != strings.HasPrefix(u.Ref, "refs/heads/agent/") {
				t.Errorf("%q passed", u.Ref)
			}
		}
		report(c, nil, "")
	})
}

func TestPatternsAgreeWithARegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, name := rapid.StringMatching(`[ab/*?]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab/]{0,8}`).Draw(t, "name")
		want := regexp.MustCompile("^" + strings.NewReplacer("*", ".*", "?", ".").Replace(pattern) + "$").MatchString(name)
		if matches(pattern, name) != want {
			t.Errorf("want %t", want)
		}
	})
}

func TestCheckRule(t *testing.T) {
	for rule, valid := range map[string]bool{
		"all": true, "none": true, "agent/*,fix-?": true, "*": true,
		"": false, "none,main": false, "a,": false, "refs/heads/*": false, "a b": false, "[ab]": false, "agent/": false,
	} {
		if err := CheckRule(rule); valid != (err == nil) {
			t.Errorf("%q gives %v", rule, err)
		}
	}
}
