package sshconfig

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

const byteOrderMark = "\ufeff"

// UserFile is the path of the user's own config.
func UserFile() (string, error) {
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".ssh", "config"), err
}

// includeLine names a pattern, in which only some versions of ssh expand a
// percent sign. A question mark matches such characters in all of them.
func includeLine(home layout.Home) string {
	return "Include " + argument(strings.NewReplacer("%", "?", "*", "?", "[", "?").Replace(home.SSHConfig()))
}

// Installed reports whether the config at path has the line that Install adds.
func Installed(path string, home layout.Home) bool {
	text, _ := os.ReadFile(path)
	return includes(string(text), includeLine(home))
}

// includes looks only above the first Host or Match, since a line below one applies to its hosts alone.
func includes(config, include string) bool {
	for line := range strings.Lines(config) {
		if line = strings.TrimSpace(line); line == include {
			return true
		}
		if end := strings.IndexAny(line, " \t="); end > 0 && (strings.EqualFold(line[:end], "Host") || strings.EqualFold(line[:end], "Match")) {
			break
		}
	}
	return false
}

// Install makes an Include of the state directory's config the first line of the config at path.
func Install(path string, home layout.Home) (changed bool, err error) {
	include := includeLine(home)
	if changed, err = prepend(path, include); err != nil {
		return false, problem.New(problem.Unavailable, "%s was not changed: %w", path, err).Next("make this its first line yourself: %s", include)
	}
	return changed, nil
}

func prepend(path, include string) (changed bool, err error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return false, err
		}
		return true, durable.WriteFile(path, []byte(include+"\n"), 0o600)
	}
	// A link, as into a repository of dotfiles, stays a link.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return false, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return false, err
	}
	if !info.Mode().IsRegular() {
		return false, errors.New("it is not a regular file")
	}
	data, err := os.ReadFile(path)
	old := string(data)
	switch {
	case err != nil || includes(old, include):
		return false, err
	case info.Mode()&0o200 == 0:
		return false, errors.New("it is read-only")
	case strings.Contains(old, "\r\n"):
		include += "\r"
	}
	// ssh takes a byte order mark for part of an option's name, on any line.
	return true, durable.WriteFile(path, []byte(include+"\n"+strings.TrimPrefix(old, byteOrderMark)), info.Mode().Perm())
}
