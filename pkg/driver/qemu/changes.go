package qemu

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
)

// Memory of format 1 has a changes file in place of layers. It is a sequence of runs of pages. Each has a header of 16
// little-endian bytes (offset in RAM: 8, length: 4, CRC-32 of those and the
// data: 4) and then its data. A run of no length ends the file, so a cut one is noticed.
const (
	runHeader   = 16
	changesFile = "changes"
)

var errDamaged = errors.New("the file of changed pages is damaged")

func runSum(header, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(header[:12]), crc32.IEEETable, data)
}

// readChanges visits each run of a file.
func readChanges(path string, visit func(offset int64, data []byte) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, maxRun)
	read := func(p []byte) error {
		_, err := io.ReadFull(r, p)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%w: it is cut short", errDamaged)
		}
		return err
	}
	for header, buf := make([]byte, runHeader), make([]byte, maxRun); ; {
		if err := read(header); err != nil {
			return err
		}
		offset, length := int64(binary.LittleEndian.Uint64(header)), int64(binary.LittleEndian.Uint32(header[8:]))
		if length > maxRun || offset < 0 {
			return fmt.Errorf("%w: a run has an impossible place", errDamaged)
		}
		data := buf[:length]
		if err := read(data); err != nil {
			return err
		}
		if runSum(header, data) != binary.LittleEndian.Uint32(header[12:]) {
			return fmt.Errorf("%w: a checksum is wrong", errDamaged)
		}
		if length == 0 {
			return nil
		}
		if err := visit(offset, data); err != nil {
			return err
		}
	}
}
