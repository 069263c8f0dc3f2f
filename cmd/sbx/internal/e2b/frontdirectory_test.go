package e2b

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"sbx/internal/state/layout"
)

// listed are tenants under one directory.
type listed struct {
	dir   string
	names []string
}

func (l *listed) Names() ([]string, error)     { return l.names, nil }
func (l *listed) Home(name string) layout.Home { return layout.Home(filepath.Join(l.dir, name)) }

func TestATenantsSeedIsOnlyAFileOfItsOwn(t *testing.T) {
	tenants := &listed{dir: t.TempDir(), names: []string{"linked-dir", "linked-file", "pipe"}}
	own := tenants.Home("own").E2B()
	keys, err := OpenKeys(own)
	if err := errors.Join(err,
		os.Mkdir(string(tenants.Home("linked-dir")), 0o700), os.Symlink(string(own), string(tenants.Home("linked-dir").E2B())),
		os.MkdirAll(string(tenants.Home("linked-file").E2B()), 0o700), os.Symlink("../../own/e2b/seed.json", tenants.Home("linked-file").E2B().Seed()),
		os.MkdirAll(string(tenants.Home("pipe").E2B()), 0o700), syscall.Mkfifo(tenants.Home("pipe").E2B().Seed(), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	d := &directory{tenants: tenants}
	if found, known := d.find(keys.tag()); known {
		t.Fatalf("another tenant's calls go to %s", found.name)
	}
	tenants.names = append(tenants.names, "own")
	if found, known := d.find(keys.tag()); !known || found.name != "own" {
		t.Errorf("its own calls go to %+v", found)
	}
}
