package kernel

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/pierrec/lz4/v4"
	"pgregory.net/rapid"
)

// bzImage wraps elf as the kernel's build does, in LZ4's legacy format.
func bzImage(t rapid.TB, elf []byte) []byte {
	block := make([]byte, lz4.CompressBlockBound(len(elf)))
	n, err := lz4.CompressBlock(elf, block, nil)
	if err != nil {
		t.Fatal(err)
	}
	le := binary.LittleEndian
	payload := le.AppendUint32(le.AppendUint32(nil, 0x184c2102), uint32(n))
	payload = le.AppendUint32(append(payload, block[:n]...), uint32(len(elf)))
	header := make([]byte, 3*512+40)
	header[setupSectorsAt] = 2
	copy(header[magicAt:], "HdrS")
	le.PutUint32(header[payloadOffsetAt:], 40)
	le.PutUint32(header[payloadLengthAt:], uint32(len(payload)))
	return append(header, payload...)
}

func TestExtractELF(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		elf := append([]byte("\x7fELF"), rapid.SliceOfN(rapid.Byte(), 0, 500).Draw(t, "body")...)
		image := bzImage(t, elf)
		if got, err := extractELF(image); err != nil || !bytes.Equal(got, elf) {
			t.Fatalf("got %q, %v", got, err)
		}
		if _, err := extractELF(image[:rapid.IntRange(0, len(image)-1).Draw(t, "cut")]); err == nil {
			t.Fatal("a kernel that is cut short was accepted")
		}
	})
	if _, err := extractELF(bzImage(t, []byte("some other program"))); err == nil {
		t.Error("a payload that is no ELF file was accepted")
	}
}

func TestEachModuleLoadsAfterItsDependencies(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const count = 8
		file := func(i int) string { return fmt.Sprintf("kernel/mod-%d.ko", i) }
		needs := make([][]int, count) // direct or not, and only lower numbers
		dep := ""
		for i := range count {
			for j := range i {
				if rapid.Bool().Draw(t, "needs") {
					needs[i] = append(append(needs[i], j), needs[j]...)
				}
			}
			slices.Sort(needs[i])
			needs[i] = slices.Compact(needs[i])
			dep += file(i) + ":"
			for _, j := range slices.Backward(needs[i]) {
				dep += " " + file(j)
			}
			dep += "\n"
		}
		picked := rapid.SliceOf(rapid.IntRange(0, count-1)).Draw(t, "wanted")
		var wanted []string
		closure := map[int]bool{}
		for _, i := range picked {
			wanted = append(wanted, fmt.Sprintf("mod_%d", i))
			for _, j := range append([]int{i}, needs[i]...) {
				closure[j] = true
			}
		}
		order, err := loadOrder(dep, "", wanted)
		if err != nil || len(order) != len(closure) {
			t.Fatalf("got %v, %v; want the modules %v", order, err, closure)
		}
		for i := range closure {
			for _, j := range needs[i] {
				if at := slices.Index(order, file(j)); at < 0 || at > slices.Index(order, file(i)) {
					t.Fatalf("%d needs %d, but the order is %v", i, j, order)
				}
			}
		}
	})
}

func TestBootArchive(t *testing.T) {
	release := fstest.MapFS{
		"modules.dep":     {Data: []byte("k/virtio-rng.ko: k/virtio.ko\nk/virtio.ko:\n")},
		"modules.builtin": {Data: []byte("k/ext4.ko\n")},
		"k/virtio-rng.ko": {Data: []byte("rng")},
		"k/virtio.ko":     {Data: []byte("virtio")},
	}
	archive, err := bootArchive(release, []string{"ext4", "virtio_rng"})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for len(archive) > 0 {
		field := func(i int) int {
			n, _ := strconv.ParseInt(string(archive[6+8*i:][:8]), 16, 64)
			return int(n)
		}
		start, size := (110+field(11)+3)&^3, field(6)
		got = append(got, fmt.Sprintf("%s %s %o %s", archive[:6], archive[110:110+field(11)-1], field(1), archive[start:start+size]))
		archive = archive[(start+size+3)&^3:]
	}
	want := []string{"070701 modules 40755 ", "070701 modules/00-virtio.ko 100644 virtio",
		"070701 modules/01-virtio_rng.ko 100644 rng", "070701 TRAILER!!! 0 "}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := bootArchive(release, []string{"overlay"}); err == nil || !strings.Contains(err.Error(), "overlay") {
		t.Errorf("a missing module gave %v", err)
	}
}
