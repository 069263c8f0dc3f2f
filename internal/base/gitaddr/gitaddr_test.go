package gitaddr

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

func TestParse(t *testing.T) {
	for source, want := range map[string]string{
		"https://example.com/team/app.git/":             "https||example.com||/team/app.git|https://example.com/team/app.git|app",
		" HTTP://me:pw@example.com:8080/a%20b?x=pw\r\n": "http|me|example.com|8080|/a b|http://example.com:8080/a%20b|a-b",
		"https://example.com/@scope/app":                "https||example.com||/@scope/app|https://example.com/@scope/app|app",
		"ssh://git@example.com:2222/~me/app":            "ssh|git|example.com|2222|~me/app|ssh://git@example.com:2222/~me/app|app",
		"git+ssh://git:pw@[2001:db8::1]/app":            "ssh|git|2001:db8::1||/app|git+ssh://git@[2001:db8::1]/app|app",
		"git@example.com:team/app.git":                  "ssh|git|example.com||team/app.git|git@example.com:team/app.git|app",
		"git@[2001:db8::1]:app":                         "ssh|git|2001:db8::1||app|git@[2001:db8::1]:app|app",
		"alias:app/":                                    "ssh||alias||app|alias:app|app",
		"git://example.com/..":                          "git||example.com||/..|git://example.com/..|repo",
		"file:///srv/my%20app/":                         "file||||/srv/my app|/srv/my app|my-app",
		"/srv/a:b@c/.git":                               "file||||/srv/a:b@c/.git|/srv/a:b@c/.git|a-b-c",
	} {
		a, err := Parse(source)
		if got := strings.Join([]string{a.Scheme, a.User, a.Host, a.Port, a.Path, a.Public, a.Name()}, "|"); err != nil || got != want {
			t.Errorf("%q: %v\n got %s\nwant %s", source, err, got, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, source := range []string{
		"", "app", "./a:b", "ftp://me:s3cr3t@example.com/app", "https://", "https://me:s3cr3t@example.com:port/app", "file://app",
		"-oProxyCommand=x:app", "ssh://-v/app", "host:-app", "ssh://a`b`/app", "ext::sh -c x", "host:", "git://example.com/a%00b",
		"me:s3cr3t@example.com/app", "https://example.com/a\nb", "https://example.com/" + strings.Repeat("a", maxLength),
	} {
		if _, err := Parse(source); !problem.Is(err, problem.Invalid) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("%.50q: got %v", source, err)
		}
	}
}

func TestNoPasswordIsShown(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := "XX" + rapid.StringMatching(`[a-z0-9/@:#?%+= ]{0,8}`).Draw(t, "password") + "XX"
		source := "https://me:" + password + "@example.com/app"
		a, err := Parse(source)
		if shown := fmt.Sprint(Redact(source), a.Public, a.Host, a.Path, err); strings.Contains(shown, "XX") {
			t.Errorf("%q is shown as %s", source, shown)
		}
	})
}

func TestAnyInputIsHarmless(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.StringMatching(`(https://|ssh://|file://|/)?(a|é|/|\.|-|:|@|\[|\]|%|/tree/){0,10}`).Draw(t, "source")
		a, err := Parse(source)
		if err != nil {
			return
		}
		for _, reading := range a.Readings() {
			if name := reading.Name(); name == "" || strings.ContainsAny(name[:1], ".-") || strings.ContainsAny(name, "/:@é") {
				t.Errorf("%q is named %q", source, name)
			}
		}
	})
}
