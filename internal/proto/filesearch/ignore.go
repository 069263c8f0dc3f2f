package filesearch

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	byteOrderMark = "\uFEFF"
	maxIgnoreFile = 1 << 20
)

// A rule is a line of a .gitignore. It judges an entry by itself and not by the directories above it,
// as go-git's would, so that a search which begins in an ignored directory finds what is there.
type rule struct {
	// dir is that of the file, with a slash at its end.
	dir, glob       string
	keeps, dirsOnly bool
	// anchored is for the whole path from dir, and not for the last name.
	anchored bool
}

// Of rules, the last that fits decides.
type rules []rule

func parseRules(dir, text string) (parsed rules) {
	for line := range strings.Lines(strings.TrimPrefix(text, byteOrderMark)) {
		line = strings.TrimRight(line, "\r\n")
		glob := strings.TrimRight(line, " ")
		if strings.HasSuffix(glob, `\`) && glob != line {
			glob += " "
		}
		if glob == "" || glob[0] == '#' {
			continue
		}
		r := rule{dir: strings.TrimSuffix(dir, "/") + "/"}
		glob, r.keeps = strings.CutPrefix(glob, "!")
		glob, r.dirsOnly = strings.CutSuffix(glob, "/")
		r.anchored = strings.Contains(glob, "/")
		// To git, braces are plain, and DIR/** is what DIR holds but not DIR.
		if strings.HasSuffix(glob, "/**") {
			glob += "/*"
		}
		r.glob = strings.NewReplacer(`\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`).Replace(strings.TrimPrefix(glob, "/"))
		if doublestar.ValidatePattern(r.glob) {
			parsed = append(parsed, r)
		}
	}
	return parsed
}

func (all rules) cover(file string, isDir bool) bool {
	last := filepath.Base(file)
	for _, r := range slices.Backward(all) {
		name := last
		if r.anchored {
			name = strings.TrimPrefix(file, r.dir)
		}
		if (isDir || !r.dirsOnly) && doublestar.MatchUnvalidated(r.glob, name) {
			return !r.keeps
		}
	}
	return false
}

func readRules(dir, name string) rules {
	file := filepath.Join(dir, name)
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || info.Size() > maxIgnoreFile {
		return nil
	}
	text, _ := os.ReadFile(file) // git too goes on without it
	return parseRules(dir, string(text))
}

// rulesIn gives the rules for the entries of dir. A repository inherits none.
func (s *search) rulesIn(dir string, entries []fs.DirEntry, inherited rules) rules {
	if s.Ignored {
		return nil
	}
	for _, entry := range entries {
		switch entry.Name() {
		case ".git":
			inherited = readRules(dir, ".git/info/exclude")
		case ".gitignore":
			return slices.Concat(inherited, readRules(dir, ".gitignore"))
		}
	}
	return inherited
}

// rulesAbove gives what dir inherits from the repository that it is in, if there is one.
func (s *search) rulesAbove(dir string) (above rules) {
	for !s.Ignored && dir != "/" {
		dir = filepath.Dir(dir)
		above = append(readRules(dir, ".gitignore"), above...)
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return append(readRules(dir, ".git/info/exclude"), above...)
		}
	}
	return nil
}
