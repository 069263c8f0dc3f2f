package names

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestWorkspaceNamesAreHostNames(t *testing.T) {
	label := regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-c0-9._-]{0,70}`)).Draw(t, "text")
		if accepted := CheckWorkspace(text) == nil; accepted != label.MatchString(text) {
			t.Fatalf("%q: accepted is %t", text, accepted)
		}
		if slug := Slug(text); slug != "" && (!label.MatchString(slug) || !label.MatchString(WithSuffix(slug, "-100"))) {
			t.Fatalf("%q became %q", text, slug)
		}
		if CheckSnapshot(text) == nil && (filepath.Base(text) != text || strings.ContainsAny(text[:1], ".-")) {
			t.Fatalf("%q passed as a snapshot's name", text)
		}
	})
}
