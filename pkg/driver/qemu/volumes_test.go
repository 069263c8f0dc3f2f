package qemu

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sbx/internal/base/fault"
	"sbx/pkg/driver/internal/microvm"
)

// writeVolume opens it as a start does, and fills 64 kB at that many megabytes with the same number.
func writeVolume(t *testing.T, dir, n string) {
	if _, err := exec.LookPath("qemu-io"); err != nil {
		t.Skip("NOT TESTED: qemu-io is not installed")
	}
	c, err := openVolume(dir)
	noError(t, err)
	if out, err := exec.Command("qemu-io", "-f", c.top().format(), "-c", "write -P "+n+" "+n+"M 64k", c.path(c.top())).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func expectVolume(t *testing.T, dir string, want [4]byte) {
	t.Helper()
	noError(t, New().CheckDisk(t.Context(), dir))
	data := flattened(t, &chain{dir: dir})
	if got := [4]byte{data[1<<20], data[2<<20], data[3<<20], data[4<<20]}; got != want {
		t.Fatalf("%s has %v, want %v", filepath.Base(dir), got, want)
	}
}

func TestAVolumeIsLayeredAndMadeFlatAgainUnderAnyFault(t *testing.T) {
	q := new(qemu)
	for step, struck := 0, true; struck; step++ {
		volume, clone := filepath.Join(t.TempDir(), "volume"), filepath.Join(t.TempDir(), "clone")
		noError(t, microvm.FillVolume(volume, func(file string) error {
			data := make([]byte, 5<<20)
			copy(data[1024+56:], "\x53\xef")
			return os.WriteFile(file, data, 0o600)
		}))
		writeVolume(t, volume, "1")
		noError(t, q.CloneVolume(t.Context(), volume, clone))
		writeVolume(t, volume, "2")

		left := step
		restore := fault.Intercept(func(string) error {
			if left--; left < 0 {
				return os.ErrClosed
			}
			return nil
		})
		err := q.ReleaseVolume(t.Context(), volume)
		restore()
		if struck = left < 0; !struck {
			noError(t, err)
		}
		expectVolume(t, volume, [4]byte{1, 2})
		// Another driver writes to the raw file, which no leftover may then hide, and no clone share.
		noError(t, q.ReleaseVolume(t.Context(), volume))
		f, err := os.OpenFile(filepath.Join(volume, microvm.VolumeFile), os.O_WRONLY, 0)
		noError(t, err)
		_, err = f.WriteAt([]byte{9}, 2<<20)
		noError(t, err, f.Close())
		writeVolume(t, volume, "3")
		writeVolume(t, clone, "4")
		expectVolume(t, volume, [4]byte{1, 9, 3})
		expectVolume(t, clone, [4]byte{1, 0, 0, 4})
	}
}
