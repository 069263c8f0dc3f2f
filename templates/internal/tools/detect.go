package tools

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"sbx/internal/base/textfile"
)

// maxFolders is how many of a repository's top folders are searched.
const maxFolders = 64

// versionFiles are in the order in which they win within a folder. Each reader gives NAME@VERSION.
var versionFiles = []struct {
	name string
	read func(text string) ([]string, error)
}{
	{".python-version", readPythonVersion},
	{".nvmrc", readNodeVersion},
	{".node-version", readNodeVersion},
	{"rust-toolchain.toml", readRustToolchain},
	{"rust-toolchain", readRustToolchain},
	{".tool-versions", readToolVersions},
	{"pyproject.toml", readPyproject},
	{"go.mod", readGoMod},
}

// Detect gives the tools that a project's files ask for, and a complaint for each
// thing in them that cannot be used. It reads the top of the tree and then the
// folders there, such as backend and frontend; the first file to name a tool wins.
func Detect(tree fs.FS) (found []Tool, complaints []string) {
	folders := []string{"."}
	for i := 0; i < len(folders); i++ {
		entries, _ := fs.ReadDir(tree, folders[i]) // what cannot be listed asks for nothing
		for _, e := range entries {
			if i == 0 && e.IsDir() && len(folders) <= maxFolders && !isForeign(e.Name()) {
				folders = append(folders, e.Name())
			}
		}
		for _, file := range versionFiles {
			if !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == file.name && !e.IsDir() }) {
				continue
			}
			name := path.Join(folders[i], file.name)
			tools, errs := readFile(tree, name, file.read)
			earlier := found
			for _, t := range tools {
				if !slices.ContainsFunc(earlier, func(e Tool) bool { return e.Name == t.Name }) && !slices.Contains(found, t) {
					found = append(found, t)
				}
			}
			for _, err := range errs[:min(len(errs), 3)] {
				complaints = append(complaints, fmt.Sprintf("%.200s: %.300s", name, err))
			}
		}
	}
	return found, complaints
}

// isForeign reports whether a folder's versions are unlikely to be the project's.
func isForeign(folder string) bool {
	return strings.HasPrefix(folder, ".") || slices.Contains([]string{"node_modules", "vendor", "third_party", "testdata", "examples"}, folder)
}

// maxEntries bounds what is taken from one file.
const maxEntries = 100

func readFile(tree fs.FS, name string, read func(string) ([]string, error)) (tools []Tool, errs []error) {
	text, err := readText(tree, name)
	var entries []string
	if err == nil {
		entries, err = read(text)
	}
	if err != nil {
		return nil, []error{err}
	}
	for _, entry := range entries[:min(len(entries), maxEntries)] {
		if strings.HasSuffix(entry, "@system") {
			continue
		}
		if t, err := Parse(entry); err != nil {
			errs = append(errs, err)
		} else {
			t.File = name
			tools = append(tools, t)
		}
	}
	return tools, errs
}

func readText(tree fs.FS, name string) (string, error) {
	f, err := tree.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, textfile.MaxBytes+1))
	if err != nil {
		return "", err
	}
	return textfile.Decode(data, "it")
}

// wordsByLine leaves out comments and empty lines.
func wordsByLine(text, comment string) (lines [][]string) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, comment)
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, words)
		}
	}
	return lines
}

func readPythonVersion(text string) (entries []string, _ error) {
	for _, word := range slices.Concat(wordsByLine(text, "#")...) {
		// uv may write the implementation too.
		entries = append(entries, "python@"+strings.TrimLeft(strings.TrimPrefix(word, "cpython"), "-@"))
	}
	return entries, nil
}

func readNodeVersion(text string) ([]string, error) {
	for _, words := range wordsByLine(text, "#") {
		// nvm keeps NAME=VALUE for settings.
		if line := strings.Join(words, ""); !strings.Contains(line[1:], "=") || strings.ContainsAny(line[:1], "<>") {
			return []string{"node@" + line}, nil
		}
	}
	return nil, nil
}

// javaMajor finds 21 in temurin-21.0.2+13, and 17 in graalvm-22.3.1+java17. The rest numbers one vendor's builds.
var javaMajor = pattern(`^(?:.*\+java|(?:[a-z][a-z0-9_]*-)*)(1\.8|[0-9]+)`)

func readToolVersions(text string) (entries []string, _ error) {
	for _, words := range wordsByLine(text, "#") {
		if len(words) < 2 {
			entries = append(entries, words[0]+"@")
			continue
		}
		// Further versions on the line are fallbacks.
		version := strings.TrimPrefix(strings.TrimPrefix(words[1], "latest:"), "prefix:")
		if major := javaMajor().FindStringSubmatch(version); words[0] == "java" && major != nil {
			version = major[1]
		}
		entries = append(entries, words[0]+"@"+version)
	}
	return entries, nil
}

func readPyproject(text string) ([]string, error) {
	var file struct {
		Project struct {
			RequiresPython string `toml:"requires-python"`
		}
	}
	if _, err := toml.Decode(text, &file); err != nil || file.Project.RequiresPython == "" {
		return nil, err
	}
	return []string{"python@" + strings.TrimRight(file.Project.RequiresPython, ", ")}, nil
}

func readRustToolchain(text string) ([]string, error) {
	// The older file holds only the channel.
	if lines := wordsByLine(text, "#"); len(lines) == 1 && !strings.ContainsAny(strings.Join(lines[0], ""), "[=") {
		return []string{"rust@" + lines[0][0]}, nil
	}
	var file struct{ Toolchain struct{ Channel string } }
	if _, err := toml.Decode(text, &file); err != nil {
		return nil, err
	}
	return []string{"rust@" + cmp.Or(file.Toolchain.Channel, "stable")}, nil
}

var goRelease = pattern(`^(?:go)?(1\.[0-9]+)`)

// readGoMod gives the newest patch of a release, since go.mod names only the oldest that will do.
func readGoMod(text string) ([]string, error) {
	directives := map[string][]string{}
	for _, words := range wordsByLine(text, "//") {
		if len(words) == 2 {
			directives[words[0]] = goRelease().FindStringSubmatch(words[1])
		}
	}
	for _, directive := range []string{"toolchain", "go"} {
		if release := directives[directive]; release != nil {
			return []string{"go@" + release[1]}, nil
		}
	}
	return []string{"go"}, nil
}
