package compose

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v3"

	"sbx/internal/base/problem"
)

const maxFiles = 64

// A mirror is a directory with the files that the library is to read, each at its own absolute path
// under root. The library reads the host's disk, so the copies name no file but other copies.
type mirror struct {
	root   string
	files  Files
	env    types.Mapping
	copied map[string]bool
	// places are where each key stands, such as services.db.ports, in the order of the files.
	places      map[string][]place
	warnings    []warning
	includedEnv map[string]string
}

type place struct {
	title string
	line  int
	value *yaml.Node
}

// A warning is left out if its service does not run, or if an included project's env file sets its variable.
type warning struct{ service, variable, text string }

// Accept, Load and Dir have the library refuse a file that is not one of the copies.
func (m *mirror) Accept(name string) bool { return !m.copied[name] }
func (m *mirror) Dir(name string) string  { return path.Dir(name) }
func (m *mirror) Load(_ context.Context, name string) (string, error) {
	return "", fmt.Errorf("%.200q cannot be read", name)
}

// original undoes the library's resolving of a path against the mirror.
func (m *mirror) original(name string) string {
	if rest, ok := strings.CutPrefix(name, m.root); ok {
		return path.Clean("/" + rest)
	}
	return name
}

// add copies a file, as rewrite leaves it.
func (m *mirror) add(name string, rewrite func(text string) ([]byte, error)) error {
	if m.copied[m.root+name] {
		return nil
	}
	if len(m.copied) == maxFiles {
		return problem.New(problem.Invalid, "the Compose project has more than %d files", maxFiles).Next("include fewer")
	}
	text, err := m.files.Read(name)
	if err != nil {
		return err
	}
	m.copied[m.root+name] = true
	data, err := rewrite(text)
	if err == nil {
		err = os.MkdirAll(path.Dir(m.root+name), 0o700)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(m.root+name, data, 0o600)
}

func (m *mirror) addEnvFile(name string) error {
	return m.add(name, func(text string) ([]byte, error) {
		env, _ := dotenv.UnmarshalWithLookup(text, m.env.Resolve) // the library tells of mistakes
		maps.Copy(m.includedEnv, env)
		return []byte(text), nil
	})
}

// addComposeFile also adds those that it extends or includes. Their paths start at dir.
func (m *mirror) addComposeFile(name, dir string) error {
	return m.add(name, func(text string) ([]byte, error) {
		title := m.files.Title(name)
		documents, err := parseYAML(text)
		if err != nil {
			return nil, problem.New(problem.Invalid, "%s, %.300v", title, err).Next("mend it: it is YAML")
		} else if len(documents) == 0 {
			return []byte("{}"), nil
		}
		var out bytes.Buffer
		encoder := yaml.NewEncoder(&out)
		for _, document := range documents {
			m.sift(title, "", "", document, honouredKeys())
			if err := m.follow(title, document, dir); err != nil {
				return nil, err
			}
			if err := encoder.Encode(document); err != nil {
				return nil, problem.New(problem.Invalid, "%s: %.300v", title, err).Next("mend it: it is YAML")
			}
		}
		err = encoder.Close()
		return out.Bytes(), err
	})
}

// follow adds the files that a document names, and has it name the copies.
func (m *mirror) follow(title string, document *yaml.Node, dir string) (err error) {
	redirect := func(n *yaml.Node, add func(name string) error) (name string) {
		if err != nil {
			return ""
		}
		if name, err = substitute(n.Value, m.env.Resolve); err == nil {
			if !path.IsAbs(name) {
				name = path.Join(dir, name)
			}
			name = path.Clean(name)
			err = add(name)
		}
		if err != nil {
			err = fmt.Errorf("%s, line %d: %w", title, n.Line, err)
		}
		*n = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: strings.ReplaceAll(m.root+name, "$", "$$")}
		return name
	}
	addProjectEnv := func(dir string) error {
		if err := m.addEnvFile(path.Join(dir, ".env")); !problem.Is(err, problem.NotFound) {
			return err
		}
		return nil
	}
	for _, service := range entries(get(document, "services")) {
		if file := get(get(service, "extends"), "file"); file != nil {
			redirect(file, func(name string) error { return m.addComposeFile(name, path.Dir(name)) })
		}
	}
	for _, included := range oneOrMore(get(document, "include")) {
		files, projectDir := []*yaml.Node{included}, ""
		if included.Kind == yaml.MappingNode {
			files = oneOrMore(get(included, "path"))
		}
		if n := get(included, "project_directory"); n != nil {
			projectDir = redirect(n, addProjectEnv)
		}
		for _, n := range oneOrMore(get(included, "env_file")) {
			redirect(n, m.addEnvFile)
		}
		for _, n := range files {
			redirect(n, func(name string) error {
				if projectDir == "" {
					projectDir = path.Dir(name)
				}
				if err := m.addComposeFile(name, projectDir); err != nil {
					return err
				}
				return addProjectEnv(projectDir)
			})
		}
	}
	return err
}

// where gives the file and line of a key, or of the nearest above it, or of its entry that holds item.
func (m *mirror) where(key, item string) string {
	for ; strings.Contains(key, "."); key = key[:strings.LastIndexByte(key, '.')] {
		places := m.places[key]
		for _, p := range slices.Backward(places) {
			for _, entry := range oneOrMore(p.value) {
				if item != "" && strings.Contains(textOf(entry), item) {
					return fmt.Sprintf("%s, line %d", p.title, entry.Line)
				}
			}
		}
		if len(places) > 0 {
			last := places[len(places)-1]
			return fmt.Sprintf("%s, line %d", last.title, last.line)
		}
	}
	return ""
}

// substitute keeps the library from logging what noteUnset tells the user.
func substitute(text string, lookup template.Mapping) (string, error) {
	return template.SubstituteWithOptions(text, lookup, template.WithoutLogging)
}
