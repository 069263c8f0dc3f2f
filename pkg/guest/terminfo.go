package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// knownTerm gives a name for the client's terminal that the guest has a
// description of. Without one, tmux refuses to start and editors draw wrongly.
func knownTerm(name string, env environment) string {
	dirs := slices.Concat(
		[]string{env.get("TERMINFO"), env.get("HOME") + "/.terminfo"}, filepath.SplitList(env.get("TERMINFO_DIRS")),
		[]string{"/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/usr/local/share/terminfo"},
	)
	family := name[:strings.IndexAny(name+"-", "-.")]
	for _, candidate := range []string{name, family + "-256color", "xterm-256color", "xterm", "vt100"} {
		if slices.ContainsFunc(dirs, func(dir string) bool { return describes(dir, candidate) }) {
			return candidate
		}
	}
	return name // Programs that need no descriptions go by the name.
}

func describes(dir, term string) bool {
	if dir == "" || strings.Contains(term, "/") {
		return false
	}
	for _, initial := range []string{term[:1], fmt.Sprintf("%02x", term[0])} {
		if info, err := os.Stat(filepath.Join(dir, initial, term)); err == nil && !info.IsDir() {
			return true
		}
	}
	return false
}
