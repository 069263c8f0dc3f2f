package qemu

import (
	"os"
	"path/filepath"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/conformance"
)

func TestMain(m *testing.M) { conformance.Main(m) }

var config = conformance.Config{New: func(layout.Home, layout.Cache) driver.Driver { return New() }}

func TestConformance(t *testing.T) {
	config := config
	// The long lineage is about the disk's layers, which KVM does not change,
	// and `make test-firecracker` may be running in an emulator.
	if os.Getenv("SBX_TEST_KVM") != "" {
		config.Lineage = 5
	}
	conformance.Run(t, config)
}

// Each pause, clone and start adds a layer, with no snapshot of a running guest to merge them.
func TestChainsOfPausedClonesStayShort(t *testing.T) {
	b := conformance.NewBench(t, config)
	g := b.Start(t, b.NewMachine(t))
	g.Sh("echo kept >file; sync")
	g.Pause()
	c, err := readChain(g.Dir.Disk())
	for range maxLayersAtStart {
		if err == nil {
			err = c.push()
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	g = b.Start(t, g.Dir)
	g.Expect("sudo sh -c 'echo 3 >/proc/sys/vm/drop_caches'; cat file", "kept")
	if layers, _ := filepath.Glob(filepath.Join(g.Dir.Disk(), "*"+layerSuffix)); len(layers) > layersAfterMerge+2 {
		t.Errorf("%d layers are left", len(layers))
	}
}

func TestAMissingQEMUIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := New().Probe(t.Context()); err == nil || problem.From(err).Hint != installHint {
		t.Errorf("Probe gave %v", err)
	}
}
