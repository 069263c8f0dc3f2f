package qemu

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

func TestQEMUFindsNoFaultInOurOverlays(t *testing.T) {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		t.Skip("NOT TESTED: qemu-img is not installed")
	}
	for _, size := range []int64{256 << 20, 20<<30 + 2<<20, 2 << 40} {
		c := &chain{dir: t.TempDir(), layers: []layer{0}}
		if err := errors.Join(os.WriteFile(c.path(0), []byte("first"), 0o600), os.Truncate(c.path(0), size), c.push(), c.push()); err != nil {
			t.Fatal(err)
		}
		for _, args := range [][]string{{"check", c.path(2)}, {"compare", "-F", "raw", c.path(2), c.path(0)}} {
			if out, err := exec.Command("qemu-img", args...).CombinedOutput(); err != nil {
				t.Errorf("qemu-img %s at size %d: %v\n%s", args[0], size, err, out)
			}
		}
	}
}

func TestChangesOfFormat1ReadBackOrAreRefused(t *testing.T) {
	const pages = 256
	path := filepath.Join(t.TempDir(), changesFile)
	rapid.Check(t, func(t *rapid.T) {
		want := make([]byte, pages*page)
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, pages-1), 0, 200).Draw(t, "changed") {
			want[i*page+i] = 1
		}
		var file []byte
		add := func(first, count int) error {
			header := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(nil, uint64(first*page)), uint32(count*page))
			data := want[first*page:][:count*page]
			file = append(binary.LittleEndian.AppendUint32(append(file, header...), runSum(header, data)), data...)
			return nil
		}
		err := errors.Join(eachRun(pages, func(i int) bool { return want[i*page+i] == 1 }, add), add(0, 0))
		got := make([]byte, len(want))
		apply := func(offset int64, data []byte) error { copy(got[offset:], data); return nil }
		if err := errors.Join(err, os.WriteFile(path, file, 0o600), readChanges(path, apply)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the pages did not come back: %v", err)
		}

		data, err := os.ReadFile(path)
		at := rapid.IntRange(0, len(data)-1).Draw(t, "at")
		if rapid.Bool().Draw(t, "cut") {
			data = data[:at]
		} else {
			data[at] ^= 0x10
		}
		if err := errors.Join(err, os.WriteFile(path, data, 0o600)); err != nil {
			t.Fatal(err)
		}
		if err := readChanges(path, apply); !errors.Is(err, errDamaged) {
			t.Fatalf("damage gave %v", err)
		}
	})
}

func TestMergingLeavesLargeOldLayersAlone(t *testing.T) {
	if base := mergeBase([]int64{1 << 30, 1 << 30, 1 << 20, 10, 10, 10, 10}, 8); base != 2 {
		t.Errorf("kept up to layer %d, want 2", base)
	}
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.Int64Range(1, 1<<40), maxLayers+1, 60).Draw(t, "sizes")
		if base := mergeBase(sizes, layersAfterMerge); base < 0 || base >= layersAfterMerge {
			t.Fatalf("kept up to layer %d", base)
		}
	})
}
