// Package envvar checks and converts sets of environment variables.
package envvar

import (
	"maps"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

const (
	// Linux refuses to start a program with a longer NAME=VALUE.
	maxEntry = 128*units.KiB - 1
	maxTotal = 512 * units.KiB
)

// DefaultPath is the PATH of an image that sets none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Check refuses variables that no program could be started with. Values may
// be secrets, so errors never quote them.
func Check(env map[string]string) error {
	var total int64
	for name, value := range env {
		size := int64(len(name) + 1 + len(value))
		total += size
		switch {
		case name == "" || strings.ContainsAny(name, "= \t\r\n\x00"):
			return problem.New(problem.Invalid, "%q cannot name an environment variable", name).Next("write NAME=VALUE, with no spaces in NAME")
		case strings.ContainsRune(value, 0):
			return problem.New(problem.Invalid, "the value of %s holds a NUL byte", name).Next("encode it, or pass it in a file")
		case size > maxEntry || total > maxTotal:
			return problem.New(problem.Invalid, "the environment is too large at %s: the limits are 128K for one variable and %s in all", name, units.FormatSize(maxTotal)).
				Next("pass large values in a file")
		}
	}
	return nil
}

// Map is the reverse of [List]. Of two entries with one name, the later wins.
func Map(list []string) map[string]string {
	env := map[string]string{}
	for _, entry := range list {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// List gives NAME=VALUE entries, sorted by name.
func List(env map[string]string) []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}
