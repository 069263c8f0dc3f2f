package filecopy

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/internal/testkit/testtar"
)

func copyGlob(t *testing.T, pattern, into string) error {
	var archive bytes.Buffer
	if err := packGlob(t.Context(), &archive, pattern); err != nil {
		return err
	}
	return Unpack(t.Context(), &archive, Destination{Path: into, Glob: pattern})
}

func TestGlobs(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"a.xml", ".h.xml", "p/r.xml", "p/r.txt", "p/q/r.xml", "p/.git/r.xml", "app/[id]/x.js", "app/i/x.js", "odd[/y"} {
		write(t, name, "", 0o644)
	}
	must(t, os.Symlink("..", "p/up"))
	must(t, os.Symlink("../a.xml", "app/link.xml"))
	must(t, os.Symlink("nowhere", "app/dangling.xml"))
	for pattern, want := range map[string]string{
		"*.xml":            "a.xml=",
		".*.xml":           ".h.xml=",
		"./p//r.{xml,txt}": "r.txt= r.xml=",
		"p/**/*.xml":       "q/ q/r.xml= r.xml=",
		"p/*/a.xml":        "up/ up/a.xml=",
		"p/q/../[!qu]*":    "r.txt= r.xml=",
		"p/q/**":           "r.xml=",
		"?":                "p/ p/.git/ p/.git/r.xml= p/q/ p/q/r.xml= p/r.txt= p/r.xml=",
		"app/*/":           "[id]/ [id]/x.js= i/ i/x.js=",
		"app/*.xml":        "link.xml=",
		"app/[id]/*.js":    "[id]/ [id]/x.js=",
		"app/[di]/*.js":    "i/ i/x.js=",
		"odd[/*":           "odd[/ odd[/y=",
	} {
		into := filepath.Join(t.TempDir(), "new")
		if err := copyGlob(t, pattern, into); err != nil || listing(into) != want {
			t.Errorf("%s gave %q, want %q: %v", pattern, listing(into), want, err)
		}
	}
	for _, pattern := range []string{"*.none", "missing/*", "a.xml/*", "*/../a.xml", "[", "", "/"} {
		if err := copyGlob(t, pattern, t.TempDir()); !problem.Is(err, problem.NotFound) || problem.From(err).Hint == "" {
			t.Errorf("%q gave %v", pattern, err)
		}
	}
}

func TestAGlobLetsNothingElseIn(t *testing.T) {
	for _, c := range []struct{ pattern, script string }{
		{"*.xml", "5 .\n0 ./Makefile\n"}, {"*.xml", "5 .\n5 ./src\n"}, {"*.xml", "5 .\n2 ./a.xml Makefile\n"}, {"*.xml", "0 .\n"},
		{"**/*", "5 .\n5 ./.git\n0 ./.git/config\n"}, {"**/*.xml", "5 .\n0 ./Makefile\n"}, {"*/", "5 .\n0 ./Makefile\n"},
	} {
		into := t.TempDir()
		if err := Unpack(t.Context(), bytes.NewReader(testtar.FromScript(c.script)), Destination{Path: into, Glob: c.pattern}); err == nil || listing(into) != "" {
			t.Errorf("for %s, %q made %q: %v", c.pattern, c.script, listing(into), err)
		}
	}
}

func TestGlobsFindWhatMatchesAsAWholePath(t *testing.T) {
	from, scratch := t.TempDir(), t.TempDir()
	var files []string
	for _, dir := range []string{"", "a/", "b/", "a/a/", "a/b/", "b/a/b/"} {
		for _, name := range []string{"x.go", "y.c"} {
			files = append(files, dir+name)
			write(t, filepath.Join(from, dir, name), "", 0o644)
		}
	}
	slices.Sort(files)
	rapid.Check(t, func(r *rapid.T) {
		parts := append([]string{rapid.SampledFrom([]string{"*", "**", "[ab]"}).Draw(r, "first")},
			rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*", "**", "?", "{a,c}"}), 0, 3).Draw(r, "middle")...)
		pattern := strings.Join(append(parts, rapid.SampledFrom([]string{"*.go", "y.c", "?.*"}).Draw(r, "last")), "/")
		want := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !doublestar.MatchUnvalidated(pattern, file) })
		into, err := os.MkdirTemp(scratch, "")
		must(r, err)
		err = copyGlob(t, from+"/"+pattern, into)
		var got []string
		_ = fs.WalkDir(os.DirFS(into), ".", func(path string, entry fs.DirEntry, _ error) error {
			if !entry.IsDir() {
				got = append(got, path)
			}
			return nil
		})
		if slices.Sort(got); !slices.Equal(got, want) || (err != nil) != (len(want) == 0) {
			r.Fatalf("%s gave %v, want %v: %v", pattern, got, want, err)
		}
	})
}
