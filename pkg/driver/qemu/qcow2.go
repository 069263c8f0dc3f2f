package qemu

import (
	"encoding/binary"
	"errors"
	"os"
)

const (
	clusterBits = 16
	cluster     = 1 << clusterBits
)

// writeOverlay writes an empty qcow2 version 3 image, after QEMU's
// docs/interop/qcow2. qemu-img would do, but it is in another package, and
// starting it takes longer than the rest of a fork's disk work.
//
// The clusters are: header, refcount table, refcount block, L1 table.
func writeOverlay(path string, size int64, below layer) error {
	const (
		headerLength  = 104
		backingFormat = 0xE2792ACA
		backingAt     = 512
		bytesPerL1    = cluster / 8 * cluster
	)
	l1Entries := (size + bytesPerL1 - 1) / bytesPerL1
	clusters := 3 + (l1Entries*8+cluster-1)/cluster

	be := binary.BigEndian
	header := make([]byte, backingAt)
	copy(header, "QFI\xfb")
	be.PutUint32(header[4:], 3)
	be.PutUint64(header[8:], backingAt)
	be.PutUint32(header[16:], uint32(len(below.file())))
	be.PutUint32(header[20:], clusterBits)
	be.PutUint64(header[24:], uint64(size))
	be.PutUint32(header[36:], uint32(l1Entries))
	be.PutUint64(header[40:], 3*cluster) // L1 table
	be.PutUint64(header[48:], 1*cluster) // refcount table
	be.PutUint32(header[56:], 1)         // its length in clusters
	be.PutUint32(header[96:], 4)         // refcounts have 2^4 bits
	be.PutUint32(header[100:], headerLength)
	// sbx ignores the backing file's name and format. They let qemu-img read a disk in a rescue.
	be.PutUint32(header[headerLength:], backingFormat)
	be.PutUint32(header[headerLength+4:], uint32(len(below.format())))
	copy(header[headerLength+8:], below.format())
	header = append(header, below.file()...)

	var refcounts []byte
	for range clusters {
		refcounts = be.AppendUint16(refcounts, 1)
	}

	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	err = f.Truncate(clusters * cluster)
	for i, data := range [][]byte{header, be.AppendUint64(nil, 2*cluster), refcounts} {
		if err == nil {
			_, err = f.WriteAt(data, int64(i)*cluster)
		}
	}
	return errors.Join(err, f.Sync(), f.Close())
}
