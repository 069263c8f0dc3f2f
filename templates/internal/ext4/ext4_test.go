package ext4

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
)

// sample makes an image with one of each thing that a root file system has.
func sample(t *testing.T) string {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, h := range []tar.Header{
		{Typeflag: tar.TypeDir, Name: "./", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "./tmp/", Mode: 0o1777},
		{Name: "./setuid", Mode: 0o4755, Size: 5000, PAXRecords: map[string]string{"SCHILY.xattr.user.note": "kept"}},
		{Typeflag: tar.TypeLink, Name: "./hard", Linkname: "./setuid"},
		{Name: "./owned", Mode: 0o640, Uid: 100000, Gid: 1000},
		{Typeflag: tar.TypeSymlink, Name: "./long", Linkname: strings.Repeat("x", 100), Mode: 0o777},
		{Typeflag: tar.TypeChar, Name: "./null", Mode: 0o666, Devmajor: 1, Devminor: 3},
	} {
		if err := w.WriteHeader(&h); err != nil {
			t.Fatal(err)
		}
		if _, err := w.Write(bytes.Repeat([]byte("a"), int(h.Size))); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "root.ext4")
	if err := FromTar(&buf, path); err != nil {
		t.Fatal(err)
	}
	return path
}

func e2fsprog(t *testing.T, name string, args ...string) string {
	t.Helper()
	path, err := exec.LookPath("/sbin/" + name)
	if err != nil {
		t.Fatalf("this test needs e2fsprogs: %v", err)
	}
	out, err := exec.Command(path, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

func TestImageIsCleanAndKeepsAttributes(t *testing.T) {
	image := sample(t)
	e2fsprog(t, "e2fsck", "-fn", image)
	if out := e2fsprog(t, "debugfs", "-R", "ea_list setuid", image); !strings.Contains(out, `user.note (4) = "kept"`) {
		t.Errorf("the extended attribute is lost:\n%s", out)
	}
	if out := e2fsprog(t, "dumpe2fs", "-h", image); strings.Contains(strings.Join(strings.Fields(out), " "), "UUID: <none>") {
		t.Error("the image has no UUID")
	}
}

func TestKernelSeesTheArchivesTree(t *testing.T) {
	if err := syscall.Access("/dev/loop-control", 2); err != nil || os.Geteuid() != 0 {
		t.Skip("SKIPPED: a loop mount needs root and /dev/loop-control")
	}
	cmd := exec.Command("sh", "-ec", `mount -o loop,ro "$1" "$2"; cd "$2"
		stat -c '%n %a %u:%g %h %s %t,%T' setuid owned long null; stat -c %a tmp; test setuid -ef hard`,
		"sh", sample(t), t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out, err := cmd.CombinedOutput()
	want := "setuid 4755 0:0 2 5000 0,0\nowned 640 100000:1000 1 0 0,0\nlong 777 0:0 1 100 0,0\nnull 666 0:0 1 0 1,3\n1777\n"
	if err != nil || string(out) != want {
		t.Errorf("got %v\n%s\nwant\n%s", err, out, want)
	}
}

func TestFromFS(t *testing.T) {
	tree := fstest.MapFS{}
	for i := range 300 {
		tree[fmt.Sprintf("release/%d.ko", i)] = &fstest.MapFile{Data: fmt.Appendf(nil, "module %d", i), Mode: 0o600}
	}
	image := filepath.Join(t.TempDir(), "modules.ext4")
	if err := FromFS(tree, image); err != nil {
		t.Fatal(err)
	}
	e2fsprog(t, "e2fsck", "-fn", image)
	if out := e2fsprog(t, "debugfs", "-R", "cat release/299.ko", image); !strings.HasSuffix(out, "module 299") {
		t.Errorf("read back %q", out)
	}
}

func TestArchiveCutShortIsRefused(t *testing.T) {
	var buf bytes.Buffer
	if err := tar.NewWriter(&buf).WriteHeader(&tar.Header{Name: "a", Size: 100}); err != nil {
		t.Fatal(err)
	}
	if FromTar(&buf, filepath.Join(t.TempDir(), "x")) == nil {
		t.Error("an image was made from half an archive")
	}
}
