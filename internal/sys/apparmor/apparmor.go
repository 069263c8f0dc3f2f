// Package apparmor lifts, for sbx alone, the ban on user namespaces that Ubuntu has had since 24.04.
package apparmor

import (
	"fmt"
	"regexp"
	"strings"

	"sbx/internal/base/problem"
)

// Remedy is the next step for a user whom the ban stops.
func Remedy() string { return "allow them for sbx alone: sbx doctor --fix" }

// Profile confines nothing. It only names the program at path, which AppArmor asks of one that makes a user namespace.
func Profile(name, path string) string {
	return fmt.Sprintf("abi <abi/4.0>,\nprofile %s \"%s\" flags=(unconfined) {\n  userns,\n}\n", name, path)
}

var (
	// special has what would not be plain text to AppArmor or to the shell.
	special = regexp.MustCompile("['\"`$*?{}^@[:cntrl:]\\[\\]\\\\]")
	unnamed = regexp.MustCompile(`[^A-Za-z0-9_-]`)
)

// Install gives the shell script that root runs to install and load a profile for the program at path.
// Each path has a file of its own, so that one user's copy does not displace another's or the package's.
func Install(path string) (string, error) {
	if special.MatchString(path) {
		return "", problem.New(problem.Invalid, "an AppArmor profile cannot name the path %q", path).Next("move sbx to /usr/local/bin, and run it from there")
	}
	name := unnamed.ReplaceAllString(strings.TrimPrefix(path, "/"), ".")
	profile := strings.NewReplacer("\n  ", " ", "\n", " ", `"`, `\"`).Replace(strings.TrimSpace(Profile(name, path)))
	return fmt.Sprintf("echo \"%s\" >/etc/apparmor.d/%[2]s && apparmor_parser --replace /etc/apparmor.d/%[2]s", profile, name), nil
}
