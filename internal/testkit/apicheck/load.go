package main

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A module is the types of a module's packages.
type module struct {
	path     string
	public   []*types.Package
	importer types.Importer
}

// load reads what the compiler left in the build cache, so after a build it compiles nothing.
func load(dir string) (*module, error) {
	list := exec.Command("go", "list", "-export", "-deps", "-f",
		"{{.ImportPath}}\t{{.Export}}\t{{if and (not .DepOnly) .GoFiles (ne .Name `main`)}}{{.Module.Path}}{{end}}", "./...")
	list.Dir, list.Stderr = dir, os.Stderr
	out, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	exports := map[string]string{}
	m := &module{importer: importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, owner := fields[0], fields[2]
		exports[path] = fields[1]
		if owner == "" || strings.Contains(path+"/", "/internal/") {
			continue
		}
		pkg, err := m.importer.Import(path)
		if err != nil {
			return nil, err
		}
		m.path, m.public = owner, append(m.public, pkg)
	}
	return m, nil
}

// check gives the types of a flattened API.
func (m *module) check(source string) (*types.Package, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "api", source, 0)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: m.importer, IgnoreFuncBodies: true}
	return config.Check("api", files, []*ast.File{file}, nil)
}
