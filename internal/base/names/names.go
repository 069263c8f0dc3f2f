// Package names holds the rules for what workspaces and snapshots may be called.
package names

import (
	"slices"
	"strings"

	"sbx/internal/base/problem"
)

// MaxWorkspace is the longest host name label, since a workspace's name is its guest's host name.
const MaxWorkspace = 63

const maxSnapshot = 128

// CheckWorkspace refuses a name that could not be a host name. Capitals are
// out because ssh folds them.
func CheckWorkspace(name string) error {
	// `sbx snapshot NAME` could not tell these from its subcommands.
	if slices.Contains([]string{"create", "ls", "rm", "restore", "export", "import", "help"}, name) {
		return problem.New(problem.Invalid, "%q cannot name a workspace, because `sbx snapshot %[1]s` is a command", name).Next("choose another name")
	}
	if name == "" || name != Slug(name) {
		err := problem.New(problem.Invalid, "%q cannot name a workspace", name).
			Next("use up to %d lower-case letters, digits and inner hyphens", MaxWorkspace)
		if slug := Slug(name); slug != "" {
			err.Hint += ", such as " + slug
		}
		return err
	}
	return nil
}

// CheckSnapshot refuses a name that is not safe as a file name and as an argument.
func CheckSnapshot(name string) error { return check("snapshot", name) }

// CheckVolume and CheckToken have the rule of [CheckSnapshot].
func CheckVolume(name string) error { return check("volume", name) }
func CheckToken(name string) error  { return check("token", name) }

func check(what, name string) error {
	valid := name != "" && len(name) <= maxSnapshot
	for i, r := range name {
		valid = valid && (lowerOrDigit(r) || 'A' <= r && r <= 'Z' || i > 0 && strings.ContainsRune("._-", r))
	}
	if !valid {
		return problem.New(problem.Invalid, "%q cannot name a %s", name, what).
			Next("use up to %d letters, digits, dots, hyphens and underscores, starting with a letter or digit", maxSnapshot)
	}
	return nil
}

// Slug turns any text into the nearest workspace name, or into nothing.
func Slug(text string) string {
	slug := strings.Map(func(r rune) rune {
		if lowerOrDigit(r) {
			return r
		}
		return '-'
	}, strings.ToLower(text))
	slug = strings.TrimLeft(slug, "-")
	return strings.TrimRight(slug[:min(len(slug), MaxWorkspace)], "-")
}

// WithSuffix adds a suffix to a workspace name, shortening the name to make room.
func WithSuffix(name, suffix string) string {
	return strings.TrimRight(name[:min(len(name), MaxWorkspace-len(suffix))], "-") + suffix
}

func lowerOrDigit(r rune) bool { return 'a' <= r && r <= 'z' || '0' <= r && r <= '9' }
