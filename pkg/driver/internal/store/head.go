package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"sbx/internal/base/problem"
)

const (
	headMagic = "sbxdisk\n"
	// Format numbers the layout of a disk's files. The first had no checksums of
	// contents and no copy of the head. A disk keeps its number until it is written to,
	// because the program that saved its guest's memory has to be able to open it.
	Format = 2

	// headBlock of the top layer has a copy of the head, and that of a sealed one its last head.
	headBlock = zeroBlocks
)

// head is the one mutable record of a disk. It is rewritten in place, which is
// atomic because it fits in a sector.
type head struct {
	Format  uint32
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
	b, _ := binary.Append([]byte(headMagic), binary.LittleEndian, h) // Fails only for types of no fixed size.
	return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func decodeHead(b []byte) (head, error) {
	var h head
	const start = len(headMagic)
	if len(b) < start+4 || string(b[:len(headMagic)]) != headMagic {
		return h, damaged("its head is empty or garbled")
	}
	end := start + binary.Size(h)
	// A later format may have another length, but its head too ends in a checksum.
	if format := le.Uint32(b[start:]); format > Format && len(b) > start+8 && crc32.ChecksumIEEE(b[:len(b)-4]) == le.Uint32(b[len(b)-4:]) {
		return h, problem.New(problem.Conflict, "the disk has format %d, and this sbx reads up to %d", format, Format).
			Next("upgrade sbx")
	}
	if len(b) < end+4 || crc32.ChecksumIEEE(b[:end]) != binary.LittleEndian.Uint32(b[end:]) {
		return h, damaged("its head fails its checksum")
	}
	_, err := binary.Decode(b[start:], binary.LittleEndian, &h)
	return h, err
}

func readHead(f *os.File) (head, error) {
	if f == nil {
		return head{}, damaged("its head is missing")
	}
	b := make([]byte, 512)
	n, err := f.ReadAt(b, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return head{}, err
	}
	return decodeHead(b[:n])
}

func readCopy(fd int) (head, error) {
	b := make([]byte, len(head{}.encode()))
	if err := readFull(fd, b, headBlock*BlockSize); err != nil {
		return head{}, err
	}
	return decodeHead(b)
}

// writeCopy needs no flush: a copy that is a little behind is of use unless the host dies too.
func writeCopy(fd int, h head) {
	_ = writeFull(fd, h.encode(), headBlock*BlockSize) // On a full host, the head itself is what matters.
}

// head reads the head, or its copy if it is damaged.
func (f Files) head() (head, error) {
	h, err := readHead(f.Head)
	if !errors.Is(err, ErrDamaged) {
		return h, err
	}
	// A copy in a lower layer than the last that was written would be of an earlier state.
	for _, l := range slices.Backward(f.Layers) {
		if info, statErr := l.File.Stat(); statErr != nil || info.Size() > 0 {
			if h, copyErr := readCopy(int(l.File.Fd())); copyErr == nil {
				return h, nil
			}
			break
		}
	}
	return h, err
}

// BootID identifies this boot of the host. While it is the same, whatever a
// dead process wrote is still in the page cache.
func BootID() ([16]byte, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sum := sha256.Sum256(id)
	return [16]byte(sum[:16]), err
}
