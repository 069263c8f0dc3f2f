package config

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
)

const personalTable = "personal"

// Personal is the table [personal]: what the user wants in each of their own workspaces.
type Personal struct {
	// Dotfiles is an address or a path. A relative path starts at Dir.
	Dotfiles, Dir            string
	Packages, Tools, OnStart []string
	Env                      map[string]string
	Shell, TimeZone          string
}

func readPersonal(path string, value any) (Personal, error) {
	p := Personal{Dir: filepath.Dir(path), Env: map[string]string{}}
	table, ok := value.(map[string]any)
	if !ok && value != nil {
		return p, problem.New(problem.Invalid, "%s: %s must be a table", path, personalTable).Next("write [%s] on a line, and its settings below that", personalTable)
	}
	texts := map[string]*string{"dotfiles": &p.Dotfiles, "shell": &p.Shell, "timezone": &p.TimeZone}
	lists := map[string]*[]string{"packages": &p.Packages, "tools": &p.Tools, "on-start": &p.OnStart}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		var kind, example string
		switch value := table[key]; {
		case texts[key] != nil:
			*texts[key], ok = value.(string)
			kind, example = "a string", `"..."`
		case lists[key] != nil:
			*lists[key], ok = textList(value)
			kind, example = "a list of strings", `["...", "..."]`
		case key == "env":
			ok = readVariables(p.Env, value)
			kind, example = "a table of strings", `{ EDITOR = "vi" }`
		default:
			refusal := problem.New(problem.Invalid, "%s: [%s] has no setting named %q", path, personalTable, key)
			if slices.Contains(AllKeys(), key) && key != Tool {
				return p, refusal.Next("move that line above [%s]", personalTable)
			}
			known := slices.AppendSeq(slices.AppendSeq([]string{"env"}, maps.Keys(texts)), maps.Keys(lists))
			slices.Sort(known)
			return p, refusal.Next("its settings are: %s", strings.Join(known, ", "))
		}
		if !ok {
			return p, problem.New(problem.Invalid, "%s: %s in [%s] must be %s", path, key, personalTable, kind).Next("write it like %s = %s", key, example)
		}
	}
	return p, nil
}

// textList also takes one string for a list of one.
func textList(value any) (list []string, ok bool) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		text, ok := item.(string)
		if !ok {
			return nil, false
		}
		list = append(list, text)
	}
	return list, true
}

func readVariables(into map[string]string, value any) bool {
	table, ok := value.(map[string]any)
	for name, value := range table {
		switch value.(type) {
		case string, int64, bool:
			into[name] = fmt.Sprint(value)
		default:
			return false
		}
	}
	return ok
}
