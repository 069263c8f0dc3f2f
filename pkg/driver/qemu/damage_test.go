package qemu

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/microvm"
)

func noError(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// writtenChain makes a sealed disk with a layer for each of qemu-io's commands.
func writtenChain(t *testing.T, commands ...string) *chain {
	if _, err := exec.LookPath("qemu-io"); err != nil {
		t.Skip("NOT TESTED: qemu-io is not installed")
	}
	c := &chain{dir: t.TempDir(), layers: []layer{0}}
	superblock := make([]byte, 2048)
	copy(superblock[1024+56:], "\x53\xef")
	for _, name := range []string{microvm.KernelFile, microvm.BootModulesFile, microvm.RootFile, microvm.ModulesFile} {
		path := filepath.Join(c.dir, name)
		noError(t, os.WriteFile(path, superblock, 0o600), microvm.WriteSums(t.Context(), path))
	}
	noError(t, os.WriteFile(c.path(0), superblock, 0o600), os.Truncate(c.path(0), 64<<20))
	for _, command := range commands {
		noError(t, c.push())
		if out, err := exec.Command("qemu-io", "-c", command, c.path(c.top())).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	noError(t, c.share(t.Context(), t.TempDir()))
	return c
}

func copyChain(t *testing.T, c *chain) *chain {
	dir := t.TempDir()
	entries, err := os.ReadDir(c.dir)
	for _, e := range entries {
		noError(t, durable.Copy(filepath.Join(c.dir, e.Name()), filepath.Join(dir, e.Name())))
	}
	noError(t, err)
	return &chain{dir: dir, layers: c.layers}
}

func flattened(t *testing.T, c *chain) []byte {
	dst := filepath.Join(t.TempDir(), "volume")
	_, err := New().Salvage(t.Context(), c.dir, dst)
	noError(t, err)
	data, err := os.ReadFile(filepath.Join(dst, microvm.VolumeFile))
	noError(t, err)
	return data
}

func TestEachDamagedFileIsNamedAndCostsOnlyWhatItHeld(t *testing.T) {
	original := writtenChain(t, "write -P 1 1M 128k", "write -P 2 2M 128k", "write -P 3 3M 128k")
	noError(t, New().CheckDisk(t.Context(), original.dir))
	entries, err := os.ReadDir(original.dir)
	noError(t, err)
	for how, spoil := range map[string]func(path string, size int64) error{
		"removed": func(path string, _ int64) error { return os.Remove(path) },
		"cut":     func(path string, size int64) error { return os.Truncate(path, size-1) },
		"changed": func(path string, size int64) error {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err == nil {
				_, err = f.WriteAt([]byte("???"), size-3)
			}
			return errors.Join(err, f.Close())
		},
	} {
		for _, e := range entries {
			info, err := e.Info()
			isSums := filepath.Ext(e.Name()) == ".sums"
			if noError(t, err); info.Size() == 0 || how == "removed" && (isSums || e.Name() == layer(0).file()) {
				continue
			}
			c := copyChain(t, original)
			noError(t, spoil(filepath.Join(c.dir, e.Name()), info.Size()))
			if err := New().CheckDisk(t.Context(), c.dir); err == nil || !strings.Contains(err.Error(), e.Name()) || errors.Is(err, driver.ErrNothingLost) != isSums {
				t.Errorf("with %s %s, the check gave %v", e.Name(), how, err)
			}
			if how == "removed" && filepath.Ext(e.Name()) == layerSuffix {
				if _, err := openChain(c.dir); err == nil {
					t.Errorf("without %s, the disk still opens", e.Name())
				}
				data := flattened(t, c)
				for _, l := range c.layers[1:] {
					if l.file() != e.Name() && data[l<<20] != byte(l) {
						t.Errorf("without %s, layer %d is lost too", e.Name(), l)
					}
				}
			}
		}
	}
}

func TestHiddenClustersGoBackToTheHostUnlessTheyAreShared(t *testing.T) {
	c := copyChain(t, writtenChain(t, "write -P 1 1M 2M", "write -P 2 2M 40M", "write -P 3 1M 39M"))
	want := flattened(t, c)
	noError(t, os.Link(c.path(1), filepath.Join(t.TempDir(), "a snapshot's")), new(reclaimer).reclaim(t.Context(), c))
	for l, mib := range map[layer]int64{1: 2, 2: 2, 3: 39} {
		info, err := os.Stat(c.path(l))
		if noError(t, err); info.Sys().(*syscall.Stat_t).Blocks*512>>20 != mib {
			t.Errorf("layer %d takes %d blocks, want %d MiB", l, info.Sys().(*syscall.Stat_t).Blocks, mib)
		}
	}
	if noError(t, New().CheckDisk(t.Context(), c.dir)); !bytes.Equal(flattened(t, c), want) {
		t.Error("the disk has changed")
	}
}
