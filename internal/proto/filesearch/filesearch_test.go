package filesearch

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The same cases at every run, unless the command line gives another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func write(t rapid.TB, dir string, files map[string]string) {
	for name, text := range files {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func brief(a Answer) string {
	if a.Error != nil {
		return string(a.Error.Code)
	}
	var words []string
	for _, f := range a.Finds {
		switch {
		case f.Line == 0:
			words = append(words, f.Path)
		case f.Context:
			words = append(words, fmt.Sprintf("%d-%s", f.Line, f.Text))
		default:
			words = append(words, fmt.Sprintf("%s:%d:%s", f.Path, f.Line, f.Text))
		}
	}
	if a.Full {
		words = append(words, "...")
	}
	return strings.Join(words, " ")
}

func TestSearch(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir+"/src")
	write(t, dir, map[string]string{
		".git/info/exclude": "secret.go\n", ".git/config": "needle", ".gitignore": "\uFEFF# built\r\ndeps/\r\n*.log\r\n",
		"main.go": "\uFEFFneedle\r\n", "secret.go": "", "binary": "needle\x00", "deps/lib/a.go": "needle", "run.log": "needle",
		"src/a.go": "a\nb\nc\nneedle 1\nd\nneedle 2\ne\nf\ng\nneedle 3", "src/deep/b.ts": "", "src/x.log": "needle", "src/[id]/c.ts": "",
		"nested/.git": "gitdir: elsewhere", "nested/own.log": "",
	})
	if err := syscall.Mkfifo("pipe", 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("..", "src/loop"); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		Request
		want string
	}{
		{Request{Glob: "*.go"}, "main.go src/a.go"},
		{Request{Glob: "*.go", Ignored: true}, "deps/lib/a.go main.go secret.go src/a.go"},
		{Request{Glob: "./*.go"}, "main.go"},
		{Request{Glob: "*/*.go"}, "src/a.go"},
		{Request{Glob: "src/**/*.{go,ts}"}, "src/[id]/c.ts src/a.go src/deep/b.ts"},
		{Request{Glob: `src/\[id\]/*`}, "src/[id]/c.ts"},
		{Request{Glob: "deps/**"}, "deps/lib/a.go"},
		{Request{Glob: "*.log"}, "nested/own.log"},
		{Request{Path: "nested", Glob: "*.log"}, "nested/own.log"},
		{Request{Path: "src", Glob: "*.log"}, ""},
		{Request{Path: "nested", Glob: dir + "/*.go"}, dir + "/main.go"},
		{Request{Glob: "~/*.go"}, "~/a.go"},
		{Request{Glob: "absent/*"}, ""},
		{Request{Glob: "*.go", Limit: 1}, "main.go ..."},
		{Request{Glob: "*.go", Limit: 2}, "main.go src/a.go"},
		{Request{Pattern: "^needle$"}, "main.go:1:needle"},
		{Request{Pattern: "needle", FilesOnly: true}, "main.go src/a.go"},
		{Request{Pattern: "needle", Path: "run.log"}, "run.log:1:needle"},
		{Request{Pattern: "needle", Path: "src", Context: 1}, "3-c src/a.go:4:needle 1 5-d src/a.go:6:needle 2 7-e 9-g src/a.go:10:needle 3"},
		{Request{Pattern: "needle", Path: "src", Context: 2, Limit: 2}, "2-b 3-c src/a.go:4:needle 1 5-d src/a.go:6:needle 2 7-e 8-f ..."},
		{Request{Pattern: "("}, "invalid"},
		{Request{Glob: "[a"}, "invalid"},
		{Request{Path: "absent"}, "not_found"},
		{Request{Path: "pipe", Pattern: "a"}, "conflict"},
	} {
		if c.Limit == 0 {
			c.Limit = 100
		}
		if got := brief(Search(t.Context(), c.Request)); got != c.want {
			t.Errorf("%+v gave %q, not %q", c.Request, got, c.want)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if a := Search(ended, Request{Limit: 100}); !a.Late || len(a.Finds) > 0 {
		t.Errorf("a search with no time gave %+v", a)
	}
}

func TestLongLinesAreCutAroundTheMatch(t *testing.T) {
	dir, padding := t.TempDir(), strings.Repeat("é", 50_000)
	write(t, dir, map[string]string{"bundle.js": strings.Repeat(padding+"needle"+padding+"\n", 100)})
	a := Search(t.Context(), Request{Path: dir, Pattern: "needle", Limit: 1000})
	if !a.Full || len(a.Finds) < 10 {
		t.Fatalf("%d finds, and full is %v", len(a.Finds), a.Full)
	}
	if text := a.Finds[9].Text; len(text) > maxShown+10 || !strings.Contains(text, "éneedleé") || !strings.HasPrefix(text, "…é") {
		t.Errorf("the line became %q", text)
	}
}

func TestWhatIsIgnoredIsWhatGitIgnores(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("NOT TESTED: there is no git")
	}
	dir := t.TempDir()
	git := func(t rapid.TB, args ...string) string {
		cmd := exec.Command("git", append([]string{"-C", dir, "-c", "core.excludesFile=/dev/null"}, args...)...)
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
	git(t, "init", "--quiet", "--template=")
	for _, parent := range []string{"", "a/", "a/a/", "a/b/", "b/", "b/a/"} {
		write(t, dir, map[string]string{parent + "x.o": "", parent + "y": "", parent + "{x,y}": "", parent + "#x": "", parent + "y ": ""})
	}
	part := rapid.SampledFrom([]string{"a", "b", "*", "**", "*.o", "y", "?", "[ab]", "[!a]", "{x,y}", `\#x`, `y\ `})
	line := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "/", "!", "!/", "#"}).Draw(t, "start") + strings.Join(rapid.SliceOfN(part, 1, 3).Draw(t, "parts"), "/") +
			rapid.SampledFrom([]string{"", "", "/", "  ", "\r"}).Draw(t, "end") + "\n"
	})
	rapid.Check(t, func(t *rapid.T) {
		for _, file := range []string{".gitignore", "a/.gitignore", ".git/info/exclude"} {
			write(t, dir, map[string]string{file: strings.Join(rapid.SliceOfN(line, 0, 3).Draw(t, file), "")})
		}
		want := strings.FieldsFunc(git(t, "ls-files", "-z", "--others", "--exclude-standard"), func(r rune) bool { return r == 0 })
		var got []string
		for _, f := range Search(t.Context(), Request{Path: dir, Limit: 100}).Finds {
			got = append(got, strings.TrimPrefix(f.Path, dir+"/"))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("found %q, and git %q", got, want)
		}
	})
}
