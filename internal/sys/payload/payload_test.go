package payload

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestArchiveHoldsAProgramThatRuns(t *testing.T) {
	var archive bytes.Buffer
	if err := Initramfs(&archive); err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	if err := WriteDir(root + Dir); err != nil {
		t.Fatal(err)
	}

	// Walk the archive as the kernel does, and compare it with the directory.
	data, files := archive.Bytes(), 0
	for name := ""; name != "TRAILER!!!"; {
		if !bytes.HasPrefix(data, []byte("070701")) {
			t.Fatalf("no header after %q", name)
		}
		field := func(i int) int {
			value, _ := strconv.ParseUint(string(data[6+8*i:][:8]), 16, 32)
			return int(value)
		}
		size, start := field(6), (110+field(11)+3)&^3
		name = string(data[110:][:field(11)-1])
		if size > 0 && strings.HasPrefix("/"+name, Dir) {
			files++
			if written, err := os.ReadFile(filepath.Join(root, name)); err != nil || !bytes.Equal(written, data[start:][:size]) {
				t.Errorf("%s differs from the directory's: %v", name, err)
			}
		}
		data = data[(start+size+3)&^3:]
	}
	if files == 0 || len(data) != 0 {
		t.Errorf("%d files, and %d bytes after the trailer", files, len(data))
	}

	args, err := ContainerArgv(make([]byte, 32))
	if err != nil {
		t.Fatal(err)
	}
	var command []string
	for _, arg := range args[:len(args)-3] {
		command = append(command, strings.Replace(arg, Dir, root+Dir, 1))
	}
	out, err := exec.Command(command[0], append(command[1:], "-test.list=Archive")...).CombinedOutput()
	if err != nil || !strings.Contains(string(out), t.Name()) {
		t.Errorf("the copy said %q: %v", out, err)
	}
}

func TestKernelArgs(t *testing.T) {
	args, err := KernelArgs(bytes.Repeat([]byte{0xab}, 32))
	if err != nil || !strings.HasPrefix(args, "rdinit=/.sbx/") || !strings.HasSuffix(args, " __guest microvm "+strings.Repeat("ab", 32)) {
		t.Errorf("got %q, %v", args, err)
	}
	if _, err := KernelArgs(make([]byte, 64)); err == nil {
		t.Error("a private key was put on the command line")
	}
}

func TestID(t *testing.T) {
	first, err := ID()
	second, _ := ID()
	if err != nil || first != second || len(first) != 16 || strings.Trim(first, "0123456789abcdef") != "" {
		t.Errorf("got %q and %q, %v", first, second, err)
	}
}
