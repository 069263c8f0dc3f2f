package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	ti "sbx/internal/testkit/testimage"
)

// flatten lists the result of stacking the layers, an entry a line.
func flatten(t testing.TB, layers ...[]byte) ([]string, error) {
	dir, tree := t.TempDir(), New()
	defer tree.Close()
	for i, layer := range layers {
		file := filepath.Join(dir, fmt.Sprint(i))
		if err := Create(file, func(w io.Writer) error { return Clean(w, bytes.NewReader(layer), NewBudget(1<<40).Expanding(1<<10)) }); err != nil {
			return nil, err
		}
		if err := tree.Apply(context.Background(), file); err != nil {
			return nil, err
		}
	}
	if err := tree.Write(context.Background(), filepath.Join(dir, "out"), ""); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(dir, "out"))
	var lines []string
	for in := tar.NewReader(bytes.NewReader(data)); err == nil; {
		var h *tar.Header
		if h, err = in.Next(); err == nil && h.Name != "./" {
			text, _ := io.ReadAll(in)
			lines = append(lines, strings.TrimSuffix(h.Name+map[byte]string{tar.TypeReg: ":", tar.TypeLink: "=", tar.TypeSymlink: ">"}[h.Typeflag]+h.Linkname+string(text), ":"))
		}
	}
	if err == io.EOF { //nolint:errorlint // Next gives it bare
		err = nil
	}
	return lines, err
}

func file(name, text string) ti.Entry { return ti.File(name, 0o644, text) }

func TestLayersStack(t *testing.T) {
	for name, c := range map[string]struct {
		lower, upper []ti.Entry
		want         string
	}{
		"whiteout":                   {[]ti.Entry{file("d/a", "1"), file("d/b/c", "2")}, []ti.Entry{file("d/.wh.b", "")}, "d/ d/a:1"},
		"whiteout spares its layer":  {[]ti.Entry{file("a", "1")}, []ti.Entry{file("a", "2"), file(".wh.a", "")}, "a:2"},
		"opaque, marked last":        {[]ti.Entry{file("d/s/a", "1")}, []ti.Entry{file("d/s/b", "2"), file("d/.wh..wh..opq", "")}, "d/ d/s/ d/s/b:2"},
		"opaque over a link":         {[]ti.Entry{file("e/a", "1"), ti.Symlink("d", "e")}, []ti.Entry{ti.Dir("d", 0o755), file("d/.wh..wh..opq", "")}, "d/ e/ e/a:1"},
		"file over directory":        {[]ti.Entry{file("d/a", "1")}, []ti.Entry{file("d", "2")}, "d:2"},
		"directory keeps entries":    {[]ti.Entry{file("d/a", "1")}, []ti.Entry{ti.Dir("./d/", 0o700)}, "d/ d/a:1"},
		"link outlives its target":   {[]ti.Entry{file("a", "1"), ti.Link("b", "a"), ti.Link("c", "./a")}, []ti.Entry{file(".wh.a", "")}, "b:1 c=b"},
		"link keeps the old file":    {[]ti.Entry{file("a", "1"), ti.Link("b", "a")}, []ti.Entry{file("a", "2")}, "a:2 b:1"},
		"link to a lower layer":      {[]ti.Entry{file("z", "1")}, []ti.Entry{ti.Link("a", "/z")}, "a:1 z=a"},
		"written through a link":     {[]ti.Entry{ti.Dir("usr/bin", 0o755), ti.Symlink("bin", "usr/bin")}, []ti.Entry{file("bin/x", "1")}, "bin>usr/bin usr/ usr/bin/ usr/bin/x:1"},
		"a link cannot climb out":    {[]ti.Entry{ti.Symlink("up", "../../../etc")}, []ti.Entry{file("up/x", "1")}, "etc/ etc/x:1 up>../../../etc"},
		"an absolute name is inside": {nil, []ti.Entry{file("/etc/x", "1")}, "etc/ etc/x:1"},
	} {
		got, err := flatten(t, ti.Tar(c.lower...), ti.Tar(c.upper...))
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, %v; want %s", name, got, err, c.want)
		}
	}
}

func TestUnsafeLayersAreRefused(t *testing.T) {
	huge := ti.Entry{Header: tar.Header{Name: "zeros", Size: 1 << 40}}
	for want, entries := range map[string][]ti.Entry{
		"leaves the root":               {file("a/../../x", "")},
		"hard link to a path that":      {ti.Link("a", "../etc/shadow")},
		"which is no file":              {ti.Link("a", "missing")},
		"loop of links":                 {ti.Symlink("a", "b"), ti.Symlink("b", "a"), file("a/x", "")},
		"is not a directory":            {file("a", ""), file("a/x", "")},
		"too long":                      {file(strings.Repeat("a/", 3000)+"x", "")},
		"expand to more than the limit": {huge},
		"owner that Linux cannot have":  {file("a", "").OwnedBy(1<<33, 0)},
	} {
		if _, err := flatten(t, ti.Tar(entries...)); !problem.Is(err, problem.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestEndlessPaddingIsRefused(t *testing.T) {
	if err := Clean(io.Discard, zeros{}, NewBudget(1<<20)); !problem.Is(err, problem.NoRoom) {
		t.Fatalf("got %v", err)
	}
}

func TestSparseFileIsFilledIn(t *testing.T) {
	dir := t.TempDir()
	cmd := exec.Command("sh", "-c", "truncate -s 100000 f && echo end >>f && tar --sparse -cf - f")
	cmd.Dir = dir
	archive, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	got, err := flatten(t, archive)
	if want := "f:" + strings.Repeat("\x00", 100000) + "end\n"; err != nil || !slices.Equal(got, []string{want}) {
		t.Fatalf("got %d entries, %v", len(got), err)
	}
}

// Whatever the layers, each entry of the result is inside the root, under a
// directory that came before it. So no reader of it can be led through a link.
func TestResultIsAlwaysAPlainTree(t *testing.T) {
	name := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "a", "b", "..", ".", "", ".wh.a", ".wh..wh..opq"}), 1, 3).Draw(t, "parts"), "/") + rapid.SampledFrom([]string{"a", "b"}).Draw(t, "end")
	})
	entry := rapid.Custom(func(t *rapid.T) ti.Entry {
		at, to := name.Draw(t, "name"), name.Draw(t, "target")
		return rapid.SampledFrom([]ti.Entry{file(at, ""), ti.Dir(at, 0o755), ti.Symlink(at, to), ti.Symlink(at, "/"+to), ti.Link(at, to)}).Draw(t, "kind")
	})
	rapid.Check(t, func(r *rapid.T) {
		layer := rapid.SliceOfN(entry, 0, 4)
		lines, err := flatten(t, ti.Tar(layer.Draw(r, "lower")...), ti.Tar(layer.Draw(r, "upper")...))
		if err != nil && !problem.Is(err, problem.Invalid) {
			r.Fatal(err)
		}
		for i, line := range lines {
			name := strings.TrimSuffix(strings.FieldsFunc(line, func(r rune) bool { return r == '=' || r == '>' })[0], "/")
			if dir := filepath.Dir(name); !fs.ValidPath(name) || dir != "." && !slices.Contains(lines[:i], dir+"/") {
				r.Fatalf("%q in %q", name, lines)
			}
		}
	})
}

func TestHostFileMustNotChangeDuringABuild(t *testing.T) {
	text := "old"
	node := NewFile(0o644, 3, func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil })
	if err := node.Fingerprint(io.Discard); err != nil {
		t.Fatal(err)
	}
	text = "new"
	if err := node.CopyTo(io.Discard); err == nil || !strings.Contains(err.Error(), "changed during the build") {
		t.Fatalf("got %v", err)
	}
}
