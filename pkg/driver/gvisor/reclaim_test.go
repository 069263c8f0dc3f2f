package gvisor

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/pkg/driver"
)

func TestSpaceComesBackAfterAFailedCapture(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Sh("head -c 48M /dev/urandom >dead; echo kept >live; sync")
	layers, err := filepath.Glob(filepath.Join(g.Dir.Disk(), "*.layer"))
	must(t, err)
	// The template's layers have other links.
	taken := func() (bytes int64) {
		for _, path := range layers {
			if info, err := os.Stat(path); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
				bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return bytes
	}
	failed := b.NewDir(t)
	if g.Snapshot(t.Context(), filepath.Join(failed.Disk(), "missing"), failed.Memory()) == nil {
		t.Fatal("a capture into a missing directory succeeded")
	}
	if taken() < 48<<20 {
		t.Fatalf("the file is not in %v", layers)
	}
	g.Sh("rm dead; sync")
	for end := time.Now().Add(timeouts.Scale(time.Minute)); taken() > 8<<20; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("the sealed layer still takes %d bytes", taken())
		}
	}
	g.Expect("cat live", "kept")
}
