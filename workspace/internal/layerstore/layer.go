package layerstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"math/bits"
	"os"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A layer is one window of a file: a bit for each of its blocks, and then the blocks that are not all zeros.
// So a hole and written zeros have the same digest, and both come back as a hole.
const (
	blockSize  = 4096
	windowSize = 4 << 20
	bitmapSize = windowSize / blockSize / 8
	maxLayer   = bitmapSize + windowSize
	// maxPacked allows for what zstd adds to data that it cannot compress.
	maxPacked = maxLayer + 64<<10
)

// A Layer says which layer fills a window of a file.
type Layer struct {
	Window int64  `json:"window"`
	SHA256 string `json:"sha256"`
	// Bytes is the size of its blocks.
	Bytes int64 `json:"bytes"`
}

type layerData []byte

var zeroBlock [blockSize]byte

// readLayer puts a window of f into buffer, which has maxLayer bytes.
func readLayer(f *os.File, window int64, buffer []byte) (layerData, error) {
	blocks := buffer[bitmapSize:]
	n, err := f.ReadAt(blocks, window*windowSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	count := (n + blockSize - 1) / blockSize
	clear(blocks[n : count*blockSize])
	clear(buffer[:bitmapSize])
	end := 0
	for i := range count {
		if block := blocks[i*blockSize:][:blockSize]; !bytes.Equal(block, zeroBlock[:]) {
			if buffer[i/8] |= 1 << (i % 8); end != i*blockSize {
				copy(blocks[end:], block)
			}
			end += blockSize
		}
	}
	return buffer[:bitmapSize+end], nil
}

func (d layerData) describe(window int64) Layer {
	return Layer{window, digestOf(d), int64(len(d) - bitmapSize)}
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// writeTo fills a window of f, which has that length and nothing but zeros or this layer there.
func (d layerData) writeTo(f *os.File, window, length int64) error {
	has := func(i int) bool { return i < bitmapSize*8 && d[i/8]&(1<<(i%8)) != 0 }
	blocks := d[bitmapSize:]
	for first := 0; len(blocks) > 0; first++ {
		if !has(first) {
			continue
		}
		end := first + 1
		for has(end) {
			end++
		}
		offset, size := window*windowSize+int64(first)*blockSize, (end-first)*blockSize
		if _, err := f.WriteAt(blocks[:max(min(int64(size), length-offset), 0)], offset); err != nil {
			return err
		}
		blocks, first = blocks[size:], end
	}
	return nil
}

// Neither fails on these options, and both are costly, so they are made at their first use.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxManifest), zstd.WithDecoderConcurrency(0))
		return d
	})
	layerDecoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*maxLayer), zstd.WithDecoderConcurrency(0))
		return d
	})
)

func pack(data []byte) []byte { return encoder().EncodeAll(data, make([]byte, 0, len(data)/2)) }

// unpack gives nil unless packed is the layer l.
func (l Layer) unpack(packed, buffer []byte) layerData {
	data, err := layerDecoder().DecodeAll(packed, buffer[:0])
	if err != nil || len(data) < bitmapSize || layerData(data).describe(l.Window) != l {
		return nil
	}
	// A stranger's layer can have the right digest and still be ill-formed.
	var count int64
	for _, b := range data[:bitmapSize] {
		count += int64(bits.OnesCount8(b))
	}
	if count*blockSize != l.Bytes {
		return nil
	}
	return data
}
