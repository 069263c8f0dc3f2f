package host

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWithinCgroups(t *testing.T) {
	const own, groups = "proc/self/cgroup", "sys/fs/cgroup/"
	for want, files := range map[[2]int64]map[string]string{
		{1000, 800}: {own: "0::/job\n", groups + "job/memory.max": "max\n"},
		{500, 250}: {
			own: "0::/job/step\n", groups + "job/step/memory.max": "max\n",
			groups + "job/memory.max": "500\n", groups + "job/memory.current": "400\n", groups + "job/memory.stat": "anon 250\ninactive_file 100\nactive_file 50\n",
		},
		// A container of version 1 has its own group mounted as the top one.
		{600, 10}: {own: "4:memory:/docker/1\n0::/\n", groups + "memory/memory.limit_in_bytes": "600\n", groups + "memory/memory.usage_in_bytes": "590\n"},
	} {
		root := t.TempDir()
		for name, text := range files {
			path := filepath.Join(root, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil || os.WriteFile(path, []byte(text), 0o644) != nil {
				t.Fatal("cannot write", path)
			}
		}
		if total, available := withinCgroups(root, 1000, 800); [2]int64{total, available} != want {
			t.Errorf("got %d and %d, want %d", total, available, want)
		}
	}
}
