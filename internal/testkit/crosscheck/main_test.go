package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestWhatOnlyLinuxHasFailsForMacOS(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, fstest.MapFS{
		"go.mod":  {Data: []byte("module program\ngo 1.26\n")},
		"main.go": {Data: []byte("package main\nimport \"syscall\"\nfunc main() { syscall.Gettid() }\n")},
	}); err != nil {
		t.Fatal(err)
	}
	if err := check(dir, ".", "linux/arm64"); err != nil {
		t.Error(err)
	}
	if err := check(dir, ".", "darwin/arm64"); err == nil || !strings.Contains(err.Error(), "Gettid") {
		t.Errorf("got %v", err)
	}
}
