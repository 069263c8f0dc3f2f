package streams

import (
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyABusyPipeIsEnlarged(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	go io.Copy(io.Discard, r) //nolint:errcheck // it ends with the pipe
	p := NewPipe(w)
	for _, bytes := range []int{Size - 1, 1} {
		_, err := p.Write(make([]byte, bytes))
		size, sizeErr := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
		if err != nil || sizeErr != nil || (size == 2*Size) != (bytes == 1) {
			t.Fatalf("after %d more bytes it holds %d: %v, %v", bytes, size, err, sizeErr)
		}
	}
}
