package tenant

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func TestTheOperatorsWritesStayInsideATenantAndBecomeIts(t *testing.T) {
	s, outside := Open(layout.Home(t.TempDir()), ""), t.TempDir()
	must(t, s.Put("web", api.Quota{}))
	home := string(s.Home("web"))
	must(t, os.Symlink(outside, filepath.Join(home, "ssh")))
	must(t, os.WriteFile(filepath.Join(outside, "kept"), nil, 0o600))
	for _, path := range []string{"ssh/kept", "../tenant.json"} {
		if s.WriteFile("web", path, []byte("x")) == nil || s.RemoveFile("web", path) == nil {
			t.Errorf("%s was reached", path)
		}
	}
	must(t, s.WriteFile("web", "secrets/stored/A", []byte("x")))
	owners := map[uint32]bool{}
	for _, path := range []string{".", "quota.json", "secrets", "secrets/stored", "secrets/stored/A"} {
		var stat syscall.Stat_t
		must(t, syscall.Stat(filepath.Join(home, path), &stat))
		owners[stat.Uid] = true
	}
	if len(owners) != 1 {
		t.Errorf("its files belong to %v", owners)
	}
}
