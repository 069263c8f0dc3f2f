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

// A changes file is a sequence of runs of pages. Each has a header of 16
// little-endian bytes (offset in RAM: 8, length: 4, CRC-32 of those and the
// data: 4) and then its data. A run of no length ends the file, so a cut one is noticed.
//
// A sparse file would be simpler, but file systems and archivers are free to
// turn zeros into holes and holes into zeros.
const (
	runHeader = 16
	maxRun    = 64 * page
)

var errDamaged = errors.New("the file of changed pages is damaged")

type changesWriter struct {
	f *os.File
	w *bufio.Writer
}

func createChanges(path string) (*changesWriter, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	return &changesWriter{f, bufio.NewWriterSize(f, maxRun)}, nil
}

func (c *changesWriter) add(offset int64, data []byte) error {
	header := binary.LittleEndian.AppendUint64(make([]byte, 0, runHeader), uint64(offset))
	header = binary.LittleEndian.AppendUint32(header, uint32(len(data)))
	header = binary.LittleEndian.AppendUint32(header, runSum(header, data))
	_, _ = c.w.Write(header) // a bufio.Writer repeats its first error
	_, err := c.w.Write(data)
	return err
}

func (c *changesWriter) close() error {
	_ = c.add(0, nil) // Flush reports it
	return errors.Join(c.w.Flush(), c.f.Close())
}

func runSum(header, data []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(header[:12]), crc32.IEEETable, data)
}

// readChanges visits each run of a file for a RAM of the given size.
func readChanges(path string, size int64, visit func(offset int64, data []byte) error) error {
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
		if length > maxRun || offset < 0 || offset > size-length {
			return fmt.Errorf("%w: a run lies outside the RAM", errDamaged)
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
