package qemu

import (
	"context"
	"encoding/binary"
	"os"
)

// GrowDisk adds a larger layer. What lies beyond the end of those below reads as zeros.
func (*qemu) GrowDisk(_ context.Context, dir string, bytes int64) error {
	c, err := readChain(dir)
	if err != nil {
		return err
	}
	if size, err := c.size(); err != nil || size >= bytes {
		return err
	}
	return c.pushSized(bytes)
}

// size is that of the disk as the guest sees it.
func (c *chain) size() (int64, error) {
	f, err := os.Open(c.path(c.top()))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if c.top() == 0 {
		info, err := f.Stat()
		if err != nil {
			return 0, err
		}
		return info.Size(), nil
	}
	const sizeAt = 24
	var size [8]byte
	_, err = f.ReadAt(size[:], sizeAt)
	return int64(binary.BigEndian.Uint64(size[:])), err
}
