// Crosscheck fails if a program's own source would not compile for another system. It checks
// types and makes no code, which for the libraries would take ten times as long:
//
//	crosscheck PACKAGE GOOS/GOARCH...
package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: crosscheck PACKAGE GOOS/GOARCH...")
	}
	dir, err := os.Getwd()
	for _, target := range os.Args[2:] {
		if err == nil {
			err = check(dir, os.Args[1], target)
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

// check takes the root of a module.
func check(dir, pattern, target string) error {
	system, arch, _ := strings.Cut(target, "/")
	program, err := packages.Load(&packages.Config{
		Dir: dir, Mode: packages.LoadAllSyntax&^packages.NeedTypesInfo | packages.NeedModule,
		Env: append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"),
		ParseFile: func(files *token.FileSet, name string, source []byte) (*ast.File, error) {
			file, err := parser.ParseFile(files, name, source, parser.SkipObjectResolution)
			if err == nil && !strings.HasPrefix(name, dir+"/") {
				dropBodies(file)
			}
			return file, err
		},
	}, pattern)
	for p := range packages.Postorder(program) {
		for _, e := range p.Errors {
			// A library without its bodies has type errors, such as unused imports.
			if e.Kind != packages.TypeError || p.Module != nil && p.Module.Main {
				err = errors.Join(err, fmt.Errorf("%s: %w", target, e))
			}
		}
	}
	return err
}

func dropBodies(file *ast.File) {
	for _, declared := range file.Decls {
		if function, ok := declared.(*ast.FuncDecl); ok {
			function.Body = nil
		}
	}
}
