package microvm

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

// Where the made-up kernel has things. Its read-only data begin with the banner, at address 0.
const (
	crngAddress = 4096
	poolAddress = 4200
)

// madeUpKernel has a table of symbols in which each character is its own token.
func madeUpKernel(banner string) (*kernelImage, []byte) {
	le := binary.LittleEndian
	align := func(b []byte) []byte { return append(b, make([]byte, -len(b)&7)...) }
	rodata := append([]byte(banner), make([]byte, 128-len(banner))...)
	for _, address := range []int32{0, crngAddress, poolAddress} {
		rodata = le.AppendUint32(rodata, uint32(-1-address))
	}
	rodata = le.AppendUint64(le.AppendUint64(align(rodata), kernelMap), 3)
	for _, name := range []string{"Dlinux_banner", "bbase_crng", "dinput_pool"} {
		rodata = append(append(rodata, byte(len(name))), name...)
	}
	rodata = align(rodata)
	var index []byte
	for token := range 256 {
		rodata, index = append(rodata, byte(max(token, 1)), 0), le.AppendUint16(index, uint16(2*token))
	}
	rodata = append(align(rodata), index...)

	ram := make([]byte, 8192)
	copy(ram, rodata)
	le.PutUint64(ram[crngAddress+birthAt:], 1<<32)
	le.PutUint64(ram[crngAddress+generationAt:], 7)
	return &kernelImage{rodata: rodata}, ram
}

type memory []byte

func (m memory) WriteAt(p []byte, at int64) (int, error) { return copy(m[at:], p), nil }

func TestReseedingChangesTheGeneratorAndNothingElse(t *testing.T) {
	image, before := madeUpKernel(knownKernel + "0")
	var keys [][]byte
	for range 2 {
		ram := slices.Clone(before)
		if err := reseed(image, bytes.NewReader(ram), memory(ram)); err != nil {
			t.Fatal(err)
		}
		if generation := binary.LittleEndian.Uint64(ram[crngAddress+generationAt:]); generation != 8 {
			t.Errorf("the generation is %d", generation)
		}
		for at, length := range map[int]int{crngAddress: crngBytes, poolAddress: keyBytes} {
			key := slices.Clone(ram[at:][:keyBytes])
			if slices.ContainsFunc(keys, func(other []byte) bool { return bytes.Equal(key, other) }) {
				t.Errorf("the key %x came twice", key)
			}
			keys = append(keys, key)
			copy(ram[at:][:length], before[at:])
		}
		if !bytes.Equal(ram, before) {
			t.Error("other memory has changed")
		}
	}
}

func TestAKernelThatIsNotKnownIsLeftAlone(t *testing.T) {
	for name, c := range map[string]struct {
		banner  string
		changed int
	}{
		"a later series":                       {"Linux version 6.12.0", 8000},
		"the guest has loaded another":         {knownKernel + "0", 100},
		"something else has the key's address": {knownKernel + "0", crngAddress + generationAt + 7},
	} {
		image, ram := madeUpKernel(c.banner)
		ram[c.changed]++
		before := slices.Clone(ram)
		if err := reseed(image, bytes.NewReader(ram), memory(ram)); err == nil || !bytes.Equal(ram, before) {
			t.Errorf("%s: it gave %v", name, err)
		}
	}
}

// The kernel of an imported snapshot is a stranger's file.
func FuzzSymbols(f *testing.F) {
	image, ram := madeUpKernel(knownKernel + "0")
	f.Add(image.rodata)
	f.Add(image.rodata[150:])
	f.Add(image.rodata[:len(image.rodata)-1])
	f.Fuzz(func(t *testing.T, rodata []byte) {
		changed := slices.Clone(ram)
		if err := reseed(&kernelImage{rodata: rodata}, bytes.NewReader(ram), memory(changed)); err != nil && !bytes.Equal(changed, ram) {
			t.Errorf("it wrote to the guest, and gave %v", err)
		}
	})
}
