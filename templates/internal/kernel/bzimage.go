package kernel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/pierrec/lz4/v4"
)

// Offsets in the setup header of the x86 boot protocol, from version 2.08.
const (
	setupSectorsAt  = 0x1f1
	magicAt         = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250

	maxELF = 512 << 20
)

// extractELF gives the kernel that a bzImage would decompress at boot. Loading
// that directly saves an emulated guest seconds, and Firecracker takes no other.
func extractELF(bzImage []byte) ([]byte, error) {
	if len(bzImage) < headerEnd || string(bzImage[magicAt:magicAt+4]) != "HdrS" {
		return nil, errors.New("the kernel is not a bzImage")
	}
	number := func(at int64) int64 { return int64(binary.LittleEndian.Uint32(bzImage[at:])) }
	start := (int64(bzImage[setupSectorsAt])+1)*512 + number(payloadOffsetAt)
	// The payload's last four bytes are its size when decompressed.
	end := start + number(payloadLengthAt) - 4
	if end < start || end+4 > int64(len(bzImage)) || number(end) > maxELF {
		return nil, errors.New("the kernel's header does not match its size")
	}
	elf := make([]byte, number(end))
	if _, err := io.ReadFull(lz4.NewReader(bytes.NewReader(bzImage[start:end])), elf); err != nil {
		return nil, fmt.Errorf("decompress the kernel as LZ4: %w", err)
	}
	if !bytes.HasPrefix(elf, []byte("\x7fELF")) {
		return nil, errors.New("the decompressed kernel is not an ELF file")
	}
	return elf, nil
}
