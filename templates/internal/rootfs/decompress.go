package rootfs

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// maxWindow bounds the memory that a stream's header can ask for.
const maxWindow = 256 << 20

// Decompress undoes gzip, zstd, bzip2 or xz, and passes anything else through.
// It goes by the first bytes, since media types and file names are often wrong.
func Decompress(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	in := bufio.NewReaderSize(r, 256<<10)
	magic, _ := in.Peek(10) // the next read meets the same error
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b\x08")):
		plain, err = gzip.NewReader(in)
		return plain, true, err
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		z, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, true, err
		}
		return z.IOReadCloser(), true, nil
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(in)), true, nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		x, err := xz.NewReader(in)
		return io.NopCloser(x), true, err
	}
	return io.NopCloser(in), false, nil
}
