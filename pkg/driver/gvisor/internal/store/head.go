package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"

	"sbx/internal/base/problem"
)

const (
	headMagic = "sbxdisk\n"
	// Format numbers the layout of a disk's files.
	Format = 1
)

// head is the one mutable record of a disk. It is rewritten in place, which is
// atomic because it fits in a sector.
type head struct {
	Root    span
	NextIno uint64
	// Used is the bytes that the files take, and Image what they took when the disk was new.
	Used, Image int64

	// Open says that there may be a journal, and blocks that nothing refers to.
	Open    bool
	Journal addr
	// Seed starts the journal's chain of checksums.
	Seed uint32
	// Synced counts the records that reached stable storage after the data
	// they refer to. Later ones count only if the host is still in Boot.
	Synced uint64
	Boot   [16]byte
}

func (h head) encode() []byte {
	b := binary.LittleEndian.AppendUint32([]byte(headMagic), Format)
	b, _ = binary.Append(b, binary.LittleEndian, h) // Fails only for types of no fixed size.
	return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func decodeHead(b []byte) (head, error) {
	var h head
	const start = len(headMagic) + 4
	if len(b) < start || string(b[:len(headMagic)]) != headMagic {
		return h, damaged("its head is not that of a gVisor disk")
	}
	if format := binary.LittleEndian.Uint32(b[len(headMagic):]); format > Format {
		return h, problem.New(problem.Conflict, "the disk has format %d, and this sbx reads up to %d", format, Format).
			Next("upgrade sbx")
	}
	end := start + binary.Size(h)
	if len(b) < end+4 || crc32.ChecksumIEEE(b[:end]) != binary.LittleEndian.Uint32(b[end:]) {
		return h, damaged("its head fails its checksum")
	}
	_, err := binary.Decode(b[start:], binary.LittleEndian, &h)
	return h, err
}

func readHead(f *os.File) (head, error) {
	b := make([]byte, 512)
	n, err := f.ReadAt(b, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return head{}, err
	}
	return decodeHead(b[:n])
}

// BootID identifies this boot of the host. While it is the same, whatever a
// dead process wrote is still in the page cache.
func BootID() ([16]byte, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sum := sha256.Sum256(id)
	return [16]byte(sum[:16]), err
}
