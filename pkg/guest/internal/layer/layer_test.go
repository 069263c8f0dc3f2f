package layer

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// describe lists all that a layer must carry.
func describe(t *rapid.T, root string) string {
	files, err := scan(root, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	first := map[uint64]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		s := files[name]
		fmt.Fprintf(&out, "%s %o", name, s.Mode)
		if s.is(unix.S_IFREG) {
			if first[s.Inode] == "" {
				first[s.Inode] = name
			}
			text, _ := os.ReadFile(filepath.Join(root, name))
			fmt.Fprintf(&out, " %q %s %d", text, first[s.Inode], s.Modified/1e9)
		}
		target, _ := os.Readlink(filepath.Join(root, name))
		fmt.Fprintln(&out, target)
	}
	return out.String()
}

// change does something that a step might. Much of it fails, which changes nothing.
func change(t *rapid.T, root string) {
	name := rapid.Custom(func(t *rapid.T) string {
		return filepath.Join(root, filepath.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 1, 2).Draw(t, "parts")...))
	})
	a, b := name.Draw(t, "a"), name.Draw(t, "b")
	switch rapid.IntRange(0, 8).Draw(t, "what") {
	case 0, 1:
		// Neither its size nor its time tells that it was written.
		_ = os.WriteFile(a, []byte{rapid.Byte().Draw(t, "text")}, 0o644)
		_ = os.Chtimes(a, time.Time{}, time.Unix(1e9, 9e8))
	case 2:
		_ = os.MkdirAll(a, 0o755)
	case 3:
		_ = os.RemoveAll(a)
	case 4:
		_ = os.Rename(a, b)
	case 5:
		_ = os.Link(a, b)
	case 6:
		_ = os.Symlink("nowhere/at/all", a)
	case 7:
		_ = unix.Chmod(a, 0o4750)
	case 8:
		_ = unix.Mkfifo(a+"p", 0o640)
	}
}

func TestLayersReproduceTheTree(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		root, twin := t.TempDir(), t.TempDir()
		var layers bytes.Buffer
		before := index{}
		for range 2 {
			time.Sleep(clockTick)
			for range rapid.IntRange(1, 8).Draw(r, "changes") {
				change(r, root)
			}
			now, err := scan(root, "", nil)
			if err == nil {
				err = pack(&layers, root, before, now)
			}
			if err != nil {
				r.Fatal(err)
			}
			before = now
		}
		if err := apply(twin, &layers); err != nil {
			r.Fatal(err)
		}
		if got, want := describe(r, twin), describe(r, root); got != want {
			r.Fatalf("got\n%swant\n%s", got, want)
		}
	})
}

func TestHelperRefusesAHost(t *testing.T) {
	if err := Main([]string{"no-such-verb"}); err == nil || !strings.Contains(err.Error(), "this role is for") {
		t.Fatalf("got %v", err)
	}
}
