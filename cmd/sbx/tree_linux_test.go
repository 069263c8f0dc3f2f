package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/daemon"
)

var update = flag.Bool("update", false, "rewrite the files that are made from the command tree and the routes")

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}

func TestGeneratedFilesAreUpToDate(t *testing.T) {
	root := newApp().root()
	for path, write := range map[string]func(io.Writer) error{
		"../../completions/sbx.bash": func(w io.Writer) error { return root.GenBashCompletionV2(w, true) },
		"../../completions/_sbx":     root.GenZshCompletion,
		"../../completions/sbx.fish": func(w io.Writer) error { return root.GenFishCompletion(w, true) },
		"../../docs/openapi.json":    daemon.WriteOpenAPI,
	} {
		var want bytes.Buffer
		if err := write(&want); err != nil {
			t.Fatal(err)
		}
		if *update {
			if err := os.WriteFile(path, want.Bytes(), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if have, err := os.ReadFile(path); err != nil || !bytes.Equal(have, want.Bytes()) {
			t.Errorf("%s is out of date (%v); run: make generate", path, err)
		}
	}
}

// The lists only ever grow: -update adds to them, and takes nothing off.
func TestNothingThatWasPromisedIsGone(t *testing.T) {
	var commands []string
	eachCommand(newApp().root(), func(cmd *cobra.Command) {
		for _, name := range append(cmd.Aliases, cmd.Name()) {
			commands = append(commands, strings.TrimSuffix(cmd.CommandPath(), cmd.Name())+name)
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if commands = append(commands, cmd.CommandPath()+" --"+f.Name); f.Shorthand != "" {
				commands = append(commands, cmd.CommandPath()+" -"+f.Shorthand)
			}
		})
	})
	for path, now := range map[string][]string{"testdata/commands.txt": commands, "testdata/api.txt": apiPromises(t)} {
		text, _ := os.ReadFile(path) // a missing list is reported below
		promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
		for _, line := range promised {
			if !slices.Contains(now, line) {
				t.Errorf("%s: %q is gone, and programs may depend on it", path, line)
			}
		}
		all := slices.Compact(slices.Sorted(slices.Values(append(now, promised...))))
		if len(all) > len(promised) && (!*update || os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644) != nil) {
			t.Errorf("%s lacks what is new; run: make generate", path)
		}
	}
}

// apiPromises lists the routes with their parameters, and each field of each schema with its type.
func apiPromises(t *testing.T) (lines []string) {
	type schema struct {
		Type       any
		Items      *schema
		Properties map[string]*schema
	}
	var document struct {
		Paths map[string]map[string]struct {
			OperationID string
			Parameters  []struct{ Name string }
		}
		Components struct{ Schemas map[string]*schema }
	}
	var text bytes.Buffer
	if err := errors.Join(daemon.WriteOpenAPI(&text), json.Unmarshal(text.Bytes(), &document)); err != nil {
		t.Fatal(err)
	}
	for path, methods := range document.Paths {
		for method, op := range methods {
			lines = append(lines, fmt.Sprint(path, " ", method, " ", op.OperationID))
			for _, p := range op.Parameters {
				lines = append(lines, fmt.Sprint(path, " ", method, " takes ", p.Name))
			}
		}
	}
	var walk func(name string, s *schema)
	walk = func(name string, s *schema) {
		if lines = append(lines, fmt.Sprint(name, " ", s.Type)); s.Items != nil {
			walk(name+"[]", s.Items)
		}
		for field, inner := range s.Properties {
			walk(name+"."+field, inner)
		}
	}
	for name, s := range document.Components.Schemas {
		walk(name, s)
	}
	return lines
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	eachCommand(newApp().root(), func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, strings.TrimSuffix(cmd.CommandPath(), " create")) {
			t.Errorf("`%s` has no example", cmd.CommandPath())
		}
		for _, use := range regexp.MustCompile(`\bsbx ([^\n|&<>)]*)`).FindAllStringSubmatch(cmd.Example, -1) {
			found, rest, err := newApp().root().Find(strings.Fields(use[1]))
			if err == nil {
				err = found.ParseFlags(rest)
			}
			if err != nil {
				t.Errorf("%s: %v", use[0], err)
			}
		}
	})
}
