package firecracker

import (
	"os"
	"path/filepath"
	"testing"

	"sbx/pkg/driver"
)

func TestGrowDiskNeverShrinks(t *testing.T) {
	var d driver.Grower = &firecracker{}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, diskFile), []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, size := range []int64{6, 2} {
		err := d.GrowDisk(t.Context(), dir, size)
		if got, _ := os.ReadFile(filepath.Join(dir, diskFile)); err != nil || string(got) != "data\x00\x00" {
			t.Errorf("grown to %d, it holds %q: %v", size, got, err)
		}
	}
}
