package rootfs

import (
	"archive/tar"
	"bytes"
	"io"
	"path"
	"path/filepath"
	"testing"

	"sbx/internal/testkit/testtar"
)

// FuzzLayer takes what a build's guest sends, and checks that the tree made of
// it has only plain names, each below a real directory.
func FuzzLayer(f *testing.F) {
	for _, script := range []string{
		"5 a\n0 a/b\n1 c a/b\n0 a/.wh.b\n", "2 a /../..\n0 a/b\n", "2 a b\n2 b a\n0 a/c\n", "0 ../a\n", "0 a/.wh..wh..opq\n0 .wh..\n0 .wh...\n", "2 . a\n", "5 a\n1 a/b a\n",
	} {
		f.Add(script, []byte{})
	}
	f.Add("", testtar.FromScript("5 a\n0 a/b\n")[:700])
	f.Fuzz(func(t *testing.T, script string, raw []byte) {
		if script != "" {
			raw = testtar.FromScript(script)
		}
		layer, tree := filepath.Join(t.TempDir(), "layer"), New()
		defer tree.Close()
		if Create(layer, func(w io.Writer) error { return Clean(w, bytes.NewReader(raw), NewBudget(4<<20)) }) != nil || tree.Apply(t.Context(), layer) != nil {
			return
		}
		kinds := map[string]byte{}
		_ = tree.root.Walk(".", func(name string, n *Node) error {
			if _, twice := kinds[name]; twice || !filepath.IsLocal(name) || name != "." && kinds[path.Dir(name)] != tar.TypeDir {
				t.Fatalf("the tree has %q", name)
			}
			kinds[name] = n.Header.Typeflag
			return nil
		})
	})
}
