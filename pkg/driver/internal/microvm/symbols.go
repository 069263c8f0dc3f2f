package microvm

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// kernelMap is where x86-64 Linux maps physical address 0 for its own image. A kernel
// that is loaded from its ELF file has no decompressor, and so is never moved.
const kernelMap = 0xffffffff80000000

var errNoSymbols = errors.New("the kernel's table of symbols was not found")

// A kernelImage is the read-only data of a kernel's file.
type kernelImage struct {
	file, rodata []byte
	// address is the physical one of rodata.
	address int64
}

func openKernel(path string) (*kernelImage, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	parsed, err := elf.NewFile(f)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	section, size := parsed.Section(".rodata"), uint64(info.Size())
	if section == nil || section.Offset > size || section.Size > size-section.Offset {
		return nil, errNoSymbols
	}
	file, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &kernelImage{file, file[section.Offset:][:section.Size], int64(section.Addr - kernelMap)}, nil
}

func (k *kernelImage) close() { _ = unix.Munmap(k.file) } // fails only on what is not a mapping

// findSymbols gives the physical addresses of names that the kernel has once each.
// Debian strips its kernels, so they come from the table behind /proc/kallsyms, which
// scripts/kallsyms.c of Linux 6.1 writes in these parts, each aligned to 8 bytes:
//
//	a 32-bit offset for each symbol, the 64-bit base of those, and the 32-bit count
//	each name, as a length and that many numbers of tokens
//	indexes that are not needed here
//	256 tokens, each ended by a NUL; a character that names use is its own token
func findSymbols(rodata []byte, names ...string) (map[string]int64, error) {
	le := binary.LittleEndian
	tokens, end := findTokens(rodata)
	at := end&^7 - 16
	for ; at > 0; at -= 8 {
		// The base is the start of the kernel's code, on a boundary of 2 MiB.
		if base, count := le.Uint64(rodata[at:]), le.Uint64(rodata[at+8:]); base >= kernelMap && base%(2<<20) == 0 && count <= uint64(at/4) {
			break
		}
	}
	if at <= 0 {
		return nil, errNoSymbols
	}
	base, count := int64(le.Uint64(rodata[at:])-kernelMap), int(le.Uint64(rodata[at+8:]))
	offsets := rodata[(at-4*count)&^7:]
	found, matches := map[string]int64{}, 0
	whole := eachName(rodata[at+16:end], count, func(i int, packed []byte) {
		for _, name := range names {
			if spells(packed, tokens, name) {
				// Only per-CPU symbols have offsets that are not negative.
				found[name] = base - 1 - int64(int32(le.Uint32(offsets[4*i:])))
				matches++
			}
		}
	})
	if !whole || len(found) != len(names) || matches != len(names) {
		return nil, errNoSymbols
	}
	return found, nil
}

// findTokens also says where they begin.
func findTokens(rodata []byte) (tokens [][]byte, start int) {
	digits := []byte("0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00")
	// A kernel has a few tables of digits. An imported snapshot's file could have any number.
	for at, tries := 0, 0; tries < 16; at, tries = at+len(digits), tries+1 {
		next := bytes.Index(rodata[at:], digits)
		if next < 0 {
			return nil, 0
		}
		at += next
		// An index of 16-bit offsets follows the last token. It tells this table from others, and says how far in the digits are.
		rest := bytes.SplitN(rodata[at:], []byte{0}, 256-'0'+1)
		index := (len(rodata) - len(rest[len(rest)-1]) + 7) &^ 7
		if index+2*256 > len(rodata) {
			return nil, 0
		}
		offset := func(token int) int { return int(binary.LittleEndian.Uint16(rodata[index+2*token:])) }
		if start = at - offset('0'); offset(0) == 0 && offset('9') == offset('0')+2*9 && start >= 0 {
			if tokens = bytes.SplitN(rodata[start:], []byte{0}, 257); len(tokens) == 257 {
				return tokens[:256], start
			}
		}
	}
	return nil, 0
}

// eachName reports whether names has as many as it should.
func eachName(names []byte, count int, visit func(i int, packed []byte)) bool {
	for i := range count {
		length, n := binary.Uvarint(names)
		if n <= 0 || length == 0 || length > uint64(len(names)-n) {
			return false
		}
		visit(i, names[n:][:length])
		names = names[n+int(length):]
	}
	return true
}

// spells compares a packed name, whose first character is the symbol's type, without unpacking all of it.
func spells(packed []byte, tokens [][]byte, name string) bool {
	for i, number := range packed {
		token := tokens[number]
		if i == 0 && len(token) > 0 {
			token = token[1:]
		}
		if len(token) > len(name) || name[:len(token)] != string(token) {
			return false
		}
		name = name[len(token):]
	}
	return name == ""
}
