package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// Directories stand in for the hierarchies, since a host has its controllers in only one version.
func TestLimitsGoWhereEachVersionWantsThem(t *testing.T) {
	for own, want := range map[string]map[string]string{
		"0::/user.slice/session.scope\n": {
			"user.slice/*/cpu.max": "200000 100000", "user.slice/*/memory.max": "4096", "user.slice/*/cgroup.procs": "77",
		},
		"5:pids:/\n4:memory:/job\n3:cpu,cpuacct:/\n0::/\n": {
			"cpu,cpuacct/*/cpu.cfs_quota_us": "200000", "memory/job/*/memory.limit_in_bytes": "4096", "memory/job/*/cgroup.procs": "77",
		},
	} {
		root := t.TempDir()
		for _, dir := range []string{"user.slice", "cpu,cpuacct", "memory/job"} {
			dir = filepath.Join(root, dir)
			if err := errors.Join(os.MkdirAll(filepath.Join(dir, prefix+"stale"), 0o755), os.WriteFile(filepath.Join(dir, "cgroup.procs"), nil, 0o644),
				os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("cpu io memory\n"), 0o644)); err != nil {
				t.Fatal(err)
			}
		}
		g := newIn(places(root, own), 2, 4096)
		if err := g.Add(77); err != nil || !g.LimitsCPU() {
			t.Fatalf("%q: the CPU is not limited (%v)", own, err)
		}
		for pattern, value := range want {
			found, _ := filepath.Glob(filepath.Join(root, pattern))
			if len(found) != 1 {
				t.Fatalf("%q: %s matches %q", own, pattern, found)
			}
			got, _ := os.ReadFile(found[0])
			if _, err := os.Stat(filepath.Join(found[0], "../..", prefix+"stale")); string(got) != value || err == nil {
				t.Errorf("%q: %s is %q, want %q, with no stale group beside it", own, pattern, got, value)
			}
		}
		g.Remove()
	}
}

func TestAHostWithoutCgroupsGivesAnEmptyGroup(t *testing.T) {
	g := newIn(places(t.TempDir(), "3:cpu:/\n0::/../outside\n"), 1, 1)
	if err := g.Add(1); err != nil || g.LimitsCPU() {
		t.Fatalf("got %+v, %v", g, err)
	}
}
