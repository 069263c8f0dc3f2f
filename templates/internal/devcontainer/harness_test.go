package devcontainer

import (
	"context"
	"strings"
	"testing"
	"testing/fstest"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
)

const usualPath = ".devcontainer/devcontainer.json"

// repo gives an untrusted remote repository with text as its file, and more files by name and content.
func repo(text string, more ...string) Source {
	tree := fstest.MapFS{usualPath: {Data: []byte(text)}}
	for i := 0; i < len(more); i += 2 {
		tree[more[i]] = &fstest.MapFile{Data: []byte(more[i+1]), Mode: 0o644}
	}
	return Source{FS: tree, Name: "app", Origin: "https://example.com/app", Env: map[string]string{"TOKEN": "hunter2"}}
}

func trusted(s Source) Source {
	s.Trust = true
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustRead(t testing.TB, s Source) *Config {
	t.Helper()
	c, err := Read(s)
	must(t, err)
	return c
}

// wantProblem checks that err names each of the words, and a next step.
func wantProblem(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", words)
	}
	p := problem.From(err)
	wantWords(t, p.Message+" "+p.Hint, words...)
	if p.Hint == "" {
		t.Errorf("%q has no next step", err)
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func warnings(c *Config) string { return strings.Join(c.Warnings(), "\n") }

// A bench records the builds that a configuration asks for, and runs none.
type bench struct {
	cache  layout.Cache
	base   image.Image
	builds []Build
	gVisor bool
}

func newBench(t *testing.T) *bench { return &bench{cache: layout.Cache(t.TempDir())} }

func (b *bench) prepare(t *testing.T, c *Config) (*Plan, error) {
	b.builds = nil
	return c.Prepare(t.Context(), Tools{
		Cache: b.cache, Scratch: t.TempDir(), GVisor: b.gVisor,
		Default: func(context.Context) (string, *image.Image, error) { return "base", &b.base, nil },
		Pull:    func(context.Context, string) (*image.Image, error) { return &b.base, nil },
		Build: func(_ context.Context, build Build) (*image.Image, error) {
			b.builds = append(b.builds, build)
			return &b.base, nil
		},
	}, map[string]string{"GIVEN": "by flag"})
}

func (b *bench) plan(t *testing.T, s Source) *Plan {
	t.Helper()
	p, err := b.prepare(t, mustRead(t, s))
	must(t, err)
	return p
}
