package filecopy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"sbx/internal/base/problem"
)

const (
	wildcards = "*?[{"
	// anyDepth stands for any number of directories.
	anyDepth = "**"
)

// IsGlob reports whether a path could be meant as a pattern.
func IsGlob(source string) bool { return strings.ContainsAny(source, wildcards) }

// A glob is matched one name at a time, so that the sender reads no directory in
// vain, and the receiver can tell whether each entry is one that it asked for.
type glob struct {
	// base is the directory before the first wildcard, and the top of the archive.
	base  string
	parts []string
	// dirsOnly is for a pattern that ends with a slash.
	dirsOnly bool
}

func parseGlob(pattern string) (glob, error) {
	split := strings.LastIndex(pattern[:max(strings.IndexAny(pattern, wildcards), 0)], "/") + 1
	g := glob{base: cmp.Or(pattern[:split], "."), dirsOnly: strings.HasSuffix(pattern, "/")}
	for part := range strings.SplitSeq(pattern[split:], "/") {
		if part != "" && part != "." {
			g.parts = append(g.parts, part)
		}
	}
	if len(g.parts) == 0 || slices.Contains(g.parts, "..") {
		return g, problem.New(problem.NotFound, "%s does not exist, and is no pattern", pattern).Next("put any .. before the first wildcard")
	}
	// A directory is copied with all that is in it, so there is no need to look deeper.
	if last := &g.parts[len(g.parts)-1]; *last == anyDepth {
		*last = "*"
	}
	return g, nil
}

// A place is where in the pattern a directory's path has got to: the parts that its entries may match.
type place []int

func (g glob) start() place { return g.reach(nil, 0) }

func (g glob) reach(p place, part int) place {
	if slices.Contains(p, part) {
		return p
	}
	if p = append(p, part); g.parts[part] == anyDepth {
		return g.reach(p, part+1)
	}
	return p
}

// step gives the place of an entry, and whether it matches the whole pattern. Only the parts that usable allows count.
func (g glob) step(from place, name string, usable func(part string) bool) (next place, whole bool) {
	for _, at := range from {
		switch part := g.parts[at]; {
		case !matches(part, name) || !usable(part):
		case part == anyDepth:
			next = g.reach(next, at)
		case at == len(g.parts)-1:
			whole = true
		default:
			next = g.reach(next, at+1)
		}
	}
	return next, whole
}

// matches leaves hidden names to a pattern that starts with a dot, as shells do.
func matches(part, name string) bool {
	matched, _ := doublestar.Match(part, name) // a malformed one can still be a name
	return name == part || matched && (name[0] != '.' || part[0] == '.')
}
