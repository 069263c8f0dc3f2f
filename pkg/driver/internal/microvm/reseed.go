package microvm

import (
	"bytes"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"sbx/pkg/driver"
)

// What [Reseed] knows of drivers/char/random.c, which is so in this series of Linux.
const (
	knownKernel = "Linux version 6.1."

	// base_crng begins with the key from which each CPU takes its own, the
	// time of that key in ticks, and a generation that has the CPUs do so again.
	keyBytes     = 32
	birthAt      = 32
	generationAt = 40
	crngBytes    = 48
	// A key of this age is replaced from input_pool, which begins with the 32 bytes of a hash's state.
	staleTicks = 1 << 20
)

// Reseed makes the kernel of a restored guest, which has not run yet, draw randomness of its own.
// The runtime pid maps the guest's memory privately from a file of the name mapped.
//
// It changes the generator's state from outside, since nothing inside can be first: the guest's tasks
// go on at the same instant as its agent, freezing them would cut their system calls short, and
// Debian's cloud kernel has no driver for a VM generation ID. A failure goes to the console and
// leaves the guest as it was, to be reseeded a moment later by the agent's hello.
func Reseed(spec driver.Spec, pid int, mapped string) {
	if err := reseedProcess(filepath.Join(spec.Disk, KernelFile), pid, mapped); err != nil && spec.Console != nil {
		fmt.Fprintln(spec.Console, "sbx: the guest's randomness is its own only once its agent has answered:", err)
	}
}

func reseedProcess(kernel string, pid int, mapped string) error {
	mem, err := OpenMapped(pid, mapped)
	if err != nil {
		return err
	}
	defer mem.Close()
	image, err := openKernel(kernel)
	if err != nil {
		return err
	}
	defer image.close()
	return reseed(image, mem, mem)
}

func reseed(image *kernelImage, from io.ReaderAt, to io.WriterAt) error {
	symbols, err := findSymbols(image.rodata, "linux_banner", "base_crng", "input_pool")
	if err != nil {
		return err
	}
	var banner [128]byte
	var crng [crngBytes]byte
	var pool [keyBytes]byte
	for name, into := range map[string][]byte{"linux_banner": banner[:], "base_crng": crng[:], "input_pool": pool[:]} {
		if _, err := from.ReadAt(into, symbols[name]); err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
	}
	le, at := binary.LittleEndian, symbols["linux_banner"]-image.address
	birth, generation := le.Uint64(crng[birthAt:]), le.Uint64(crng[generationAt:])
	switch {
	case !bytes.HasPrefix(banner[:], []byte(knownKernel)):
		return errors.New("sbx does not know this kernel's generator")
	// A guest can load another kernel. Ticks start just below 2³², and a generation lasts a second or more.
	case at < 0 || at > int64(len(image.rodata)) || !bytes.HasPrefix(image.rodata[at:], banner[:]) || birth>>31 == 0 || birth>>44 != 0 || generation>>32 != 0:
		return errors.New("it does not run the kernel that it booted")
	}
	stir(crng[:keyBytes])
	stir(pool[:])
	// The next draw then also takes a new key from the pool, in case a CPU was just replacing this one.
	le.PutUint64(crng[birthAt:], birth-staleTicks)
	le.PutUint64(crng[generationAt:], generation+1)
	if _, err := to.WriteAt(pool[:], symbols["input_pool"]); err != nil {
		return err
	}
	_, err = to.WriteAt(crng[:], symbols["base_crng"])
	return err
}

func stir(state []byte) {
	fresh := make([]byte, len(state))
	rand.Read(fresh)
	subtle.XORBytes(state, state, fresh)
}
