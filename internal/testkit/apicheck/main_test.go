package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	public = `package p
import "m/internal/first"
const Limit = 1
type Driver interface{ Start() }
type Config struct{ first.Record; Name string }
func Open(first.Record) {}
`
	internal = `package first
type Record struct{ Size int; hidden int }
func (Record) URL() {}
func Unreached() {}
`
)

// edited loads the module above, with a replacement in its files and their names.
func edited(t *testing.T, replacement ...string) *module {
	t.Helper()
	dir, edit := t.TempDir(), strings.NewReplacer(replacement...).Replace
	for name, text := range map[string]string{"go.mod": "module m\ngo 1.24\n", "pkg/p/p.go": public, "internal/first/a.go": internal} {
		path := filepath.Join(dir, edit(name))
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(edit(text)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	m, err := load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestWhatCountsAsABreak(t *testing.T) {
	released := flatten(edited(t))
	for _, c := range []struct{ change, from, to, want string }{
		{"an internal type moves", "first", "second", ""},
		{"an internal type gains a field", "hidden", "Shown", ""},
		{"an internal function goes", "Unreached", "gone", ""},
		{"an internal type loses a field", "Size", "size", "Record.Size: removed"},
		{"an internal type loses a method", "URL", "url", "Record.URL: removed"},
		{"an embedded field is renamed", "Record", "Entry", "Config.Record: removed"},
		{"an interface gains a method", "Start()", "Start(); Stop()", "Driver.Stop: added"},
		{"a function gains a parameter", "Open(", "Open(int, ", "Open: changed"},
		{"a constant changes", "= 1", "= 2", "Limit: value changed"},
		{"a package moves", "pkg/p/", "pkg/q/", "Open: removed"},
	} {
		found, err := breaks(released, edited(t, c.from, c.to))
		if got := strings.Join(found, "\n"); err != nil || (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, %v; want %q", c.change, got, err, c.want)
		}
	}
}
