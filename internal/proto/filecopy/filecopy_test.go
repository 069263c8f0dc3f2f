package filecopy

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string, mode fs.FileMode) {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), mode))
}

// listing gives a tree as NAME=CONTENTS, NAME/ and NAME->TARGET.
func listing(root string) string {
	var all []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		name := strings.TrimPrefix(path, root+"/")
		if target, err := os.Readlink(path); err == nil {
			all = append(all, name+"->"+target)
		} else if text, err := os.ReadFile(path); err == nil {
			all = append(all, name+"="+string(text))
		} else if path != root {
			all = append(all, name+"/")
		}
		return nil
	})
	return strings.Join(all, " ")
}

func packed(t *testing.T, source string) *bytes.Buffer {
	archive := new(bytes.Buffer)
	must(t, Pack(t.Context(), archive, source))
	return archive
}

func TestPlacesAsCpDoes(t *testing.T) {
	from := t.TempDir()
	write(t, from+"/dir/f", "new", 0o644)
	for _, c := range []struct{ source, destination, want string }{
		{"dir/f", "old", "in/ old=new"},
		{"dir/f", "in", "in/ in/f=new old=old"},
		{"dir/f", "a/b/", "a/ a/b/ a/b/f=new in/ old=old"},
		{"dir", "fresh", "fresh/ fresh/f=new in/ old=old"},
		{"dir/", "in", "in/ in/dir/ in/dir/f=new old=old"},
		{"dir/.", "in", "in/ in/f=new old=old"},
	} {
		to := t.TempDir()
		write(t, to+"/old", "old", 0o644)
		must(t, os.Mkdir(to+"/in", 0o755))
		must(t, Unpack(t.Context(), packed(t, from+"/"+c.source), Destination{Path: to + "/" + c.destination, Base: Base(c.source)}))
		if got := listing(to); got != c.want {
			t.Errorf("%s to %s gave %q, want %q", c.source, c.destination, got, c.want)
		}
	}
}

func TestModesAndTimes(t *testing.T) {
	from, to, then := t.TempDir(), t.TempDir(), time.Unix(1e9, 5)
	write(t, from+"/d/program", "", 0o700|fs.ModeSetuid)
	write(t, from+"/secret", "new", 0o644)
	write(t, to+"/secret", "old", 0o600)
	must(t, errors.Join(os.Chtimes(from+"/d/program", then, then), os.Chtimes(from+"/d", then, then), os.Chmod(from+"/d", 0o500)))
	defer os.Chmod(from+"/d", 0o700) //nolint:errcheck // so that it can be removed
	defer os.Chmod(to+"/d", 0o700)   //nolint:errcheck // likewise
	must(t, Unpack(t.Context(), packed(t, from), Destination{Path: to, Base: top}))
	for name, want := range map[string]fs.FileMode{"d": fs.ModeDir | 0o500, "d/program": 0o700, "secret": 0o600} {
		info, err := os.Stat(to + "/" + name)
		must(t, err)
		if info.Mode() != want || name != "secret" && !info.ModTime().Equal(then) {
			t.Errorf("%s has the mode %v and the time %v", name, info.Mode(), info.ModTime())
		}
	}
}

func TestAnArchiveCutAnywhereLeavesWholeFiles(t *testing.T) {
	from, to, text := t.TempDir(), t.TempDir(), strings.Repeat("new", 1000)
	write(t, from+"/f", text, 0o644)
	archive := packed(t, from+"/f").Bytes()
	write(t, to+"/f", "old", 0o644)
	for size := int64(0); size < int64(len(archive)); size += 97 {
		err := Unpack(t.Context(), io.LimitReader(bytes.NewReader(archive), size), Destination{Path: to, Base: "f"})
		if got := listing(to); got != "f="+text && (got != "f=old" || err == nil) {
			t.Fatalf("cut at %d: %v, with %.40q", size, err, got)
		}
	}
}

func TestNoArchiveReachesOutside(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		root, err := os.MkdirTemp(scratch, "")
		must(t, err)
		outside, copied := root+"/up/outside", root+"/up/to/copy"
		must(t, errors.Join(os.MkdirAll(outside, 0o755), os.MkdirAll(root+"/up/to", 0o755), os.WriteFile(outside+"/a", []byte("kept"), 0o644)))
		before, anyLinks := listing(root), rapid.Bool().Draw(t, "any links")
		names := rapid.SampledFrom([]string{"./a", "./b", "./a", "./b", "./a/a", "./a/b", "./b/a", "./a/b/a", ".", "./..", "../a", "./a/../../a", outside + "/a"})
		targets := rapid.SampledFrom([]string{".", "..", "../..", "a", "a/..", "b/..", "../b", "../../outside", outside, outside + "/a"})
		// Each copy meets what those before it left.
		for range 4 {
			var archive bytes.Buffer
			w := tar.NewWriter(&archive)
			must(t, w.WriteHeader(&tar.Header{Name: top, Typeflag: tar.TypeDir, Mode: 0o755}))
			for range rapid.IntRange(1, 4).Draw(t, "entries") {
				kind := rapid.SampledFrom([]byte{tar.TypeDir, tar.TypeSymlink, tar.TypeReg, tar.TypeLink}).Draw(t, "kind")
				must(t, w.WriteHeader(&tar.Header{Name: names.Draw(t, "name"), Typeflag: kind, Linkname: targets.Draw(t, "target"), Mode: 0o755}))
			}
			must(t, w.Close())
			_ = Unpack(t.Context(), &archive, Destination{Path: root + "/up/to", Base: "copy", AnyLinks: anyLinks})
		}
		must(t, filepath.WalkDir(copied, func(path string, _ fs.DirEntry, err error) error {
			if target, broken := filepath.EvalSymlinks(path); !anyLinks && broken == nil && !strings.HasPrefix(target, copied) {
				return fmt.Errorf("%s leads to %s", path, target)
			}
			return err
		}))
		must(t, os.RemoveAll(copied))
		if after := listing(root); after != before {
			t.Fatalf("outside the copy, %q became %q", before, after)
		}
	})
}

func TestLinksAreNotWrittenThrough(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	write(t, from+"/a", "new", 0o644)
	write(t, from+"/b/f", "new", 0o644)
	write(t, to+"/outside/f", "kept", 0o644)
	must(t, errors.Join(os.Mkdir(to+"/in", 0o755), os.Symlink("../outside/f", to+"/in/a"), os.Symlink("../outside", to+"/in/b")))
	err := Unpack(t.Context(), packed(t, from), Destination{Path: to + "/in", Base: top})
	if got := listing(to); err == nil || got != "in/ in/a=new in/b->../outside outside/ outside/f=kept" {
		t.Errorf("%v, with %s", err, got)
	}
}
