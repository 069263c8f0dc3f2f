package sshconfig

import (
	"cmp"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

// An Editor opens a directory of a host that is in the user's ssh config.
type Editor struct {
	// Program is its path, once it has been found.
	Program string

	names    []string // what users call it
	programs []string
	args     func(host, dir string) []string
}

// Args are those that open dir in a workspace.
func (e Editor) Args(workspace, dir string) []string { return e.args(Prefix+workspace, dir) }

// editors is in the order of preference.
func editors() []Editor {
	likeCode := func(names ...string) Editor {
		return Editor{names: names, programs: names[:1], args: func(host, dir string) []string {
			return []string{"--folder-uri", "vscode-remote://ssh-remote+" + host + escapePath(dir)}
		}}
	}
	return []Editor{
		likeCode("code", "vscode"), likeCode("cursor"), likeCode("code-insiders"), likeCode("codium", "vscodium"), likeCode("windsurf"),
		{names: []string{"zed", "zeditor"}, programs: []string{"zeditor", "zed"}, args: func(host, dir string) []string {
			return []string{"ssh://" + host + escapePath(dir)}
		}},
		// It is reached through the handler of its links, so it is never picked unasked.
		{names: []string{"jetbrains", "gateway"}, programs: []string{"xdg-open", "open"}, args: func(host, dir string) []string {
			return []string{"jetbrains-gateway://connect#type=ssh&deploy=false&host=" + host + "&port=22&user=" + agentproto.DefaultLogin +
				"&projectPath=" + strings.ReplaceAll(url.QueryEscape(dir), "+", "%20")}
		}},
	}
}

func escapePath(dir string) string { return (&url.URL{Path: dir}).EscapedPath() }

// FindEditor takes an editor's name, the path of its program, or "" for the first that is installed.
func FindEditor(choice string) (Editor, error) {
	all := editors()
	var known []string
	for _, e := range all {
		known = append(known, e.names[0])
	}
	candidates := all[:len(all)-1]
	if choice != "" {
		at := slices.IndexFunc(all, func(e Editor) bool { return slices.Contains(e.names, strings.ToLower(filepath.Base(choice))) })
		if at < 0 {
			return Editor{}, problem.New(problem.Invalid, "sbx does not know the editor %q", choice).
				Next("name one of %s; any other that uses ssh reaches the host %sNAME", strings.Join(known, ", "), Prefix)
		}
		if candidates = all[at : at+1]; strings.Contains(choice, "/") {
			candidates[0].programs = []string{choice}
		}
	}
	for _, e := range candidates {
		for _, program := range e.programs {
			var err error
			if e.Program, err = exec.LookPath(program); err == nil {
				return e, nil
			}
		}
	}
	return Editor{}, problem.New(problem.Unavailable, "the program that starts %s is not installed", cmp.Or(choice, "an editor")).
		Next("put it on the PATH, or name another with --editor: %s", strings.Join(known, ", "))
}
