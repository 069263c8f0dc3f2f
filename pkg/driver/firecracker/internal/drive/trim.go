package drive

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// What Trim reads of ext4, after the kernel's Documentation/filesystems/ext4.
const (
	blockBytes  = 4096
	groupBlocks = 8 * blockBytes
	// descriptorBytes is what a group's descriptor takes in a file system with 64-bit numbers.
	descriptorBytes = 64

	// layoutFeatures are filetype, extent, 64bit and flex_bg. Any other may change
	// where things are, or, like needs_recovery, say that the bitmaps are out of date.
	layoutFeatures = 0x2 | 0x40 | 0x80 | 0x200
	bigalloc       = 0x200
	metadataCsum   = 0x400
	blockUninit    = 0x2
)

var errNotClean = errors.New("its file system was not shut down cleanly, or is not as sbx made it")

// Trim discards the blocks that are free in the ext4 file system of a guest that has shut down.
// Firecracker has no discard request, so the guest cannot say which they are as it goes.
func Trim(ctx context.Context, d Drive) error {
	le, super := binary.LittleEndian, make([]byte, 1024)
	if err := d.Read(super, 1024); err != nil {
		return err
	}
	blocks := uint64(le.Uint32(super[0x150:]))<<32 | uint64(le.Uint32(super[0x4:]))
	if le.Uint16(super[0x38:]) != 0xEF53 || checksum(super[:0x3FC]) != le.Uint32(super[0x3FC:]) ||
		le.Uint16(super[0x3A:]) != 1 || // its state: valid, with no errors seen
		le.Uint32(super[0x60:]) != layoutFeatures || le.Uint32(super[0x64:])&(bigalloc|metadataCsum) != metadataCsum ||
		le.Uint32(super[0x18:]) != 2 || le.Uint32(super[0x20:]) != groupBlocks || le.Uint16(super[0xFE:]) != descriptorBytes ||
		blocks > uint64(d.Size()/blockBytes) {
		return errNotClean
	}
	uuid, descriptor, bitmap := super[0x68:0x78], make([]byte, descriptorBytes), make([]byte, blockBytes)
	for first := int64(0); first < int64(blocks) && ctx.Err() == nil; first += groupBlocks {
		if err := d.Read(descriptor, blockBytes+first/groupBlocks*descriptorBytes); err != nil {
			return err
		}
		if le.Uint16(descriptor[0x12:])&blockUninit != 0 {
			continue
		}
		at := uint64(le.Uint32(descriptor[0x20:]))<<32 | uint64(le.Uint32(descriptor))
		if err := d.Read(bitmap, int64(min(at, blocks-1))*blockBytes); err != nil {
			return err
		}
		if checksum(uuid, bitmap) != uint32(le.Uint16(descriptor[0x38:]))<<16|uint32(le.Uint16(descriptor[0x18:])) {
			return fmt.Errorf("the bitmap of its file system's group %d fails its checksum", first/groupBlocks)
		}
		if err := discardFree(d, bitmap, first, min(groupBlocks, int64(blocks)-first)); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func discardFree(d Drive, bitmap []byte, first, blocks int64) error {
	for from := int64(0); from < blocks; {
		to := from
		for to < blocks && bitmap[to/8]>>(to%8)&1 == 0 {
			to++
		}
		if to > from {
			if err := d.Discard((first+from)*blockBytes, (to-from)*blockBytes); err != nil {
				return err
			}
		}
		from = to + 1
	}
	return nil
}

// checksum is CRC-32C as ext4 has it, without the last inversion.
func checksum(parts ...[]byte) (sum uint32) {
	for _, part := range parts {
		sum = crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), part)
	}
	return ^sum
}
