package kernelprobe

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// drawRandomness calls getrandom without a break until it is released. Its result has a line for some
// of the draws: the bytes, and the sum of all readings of the clock before them. Two copies of a guest
// have the same sum up to their capture, and never after it.
func drawRandomness(dir string) {
	check(os.WriteFile(filepath.Join(dir, FileReady), nil, 0o644))
	var lines []byte
	var clock time.Duration
	drawn := make([]byte, 8)
	for n, began := 1, time.Now(); ; n++ {
		clock += time.Since(began)
		must(unix.Getrandom(drawn, 0))
		if n%32 == 0 {
			lines = fmt.Appendf(lines, "%x %x\n", binary.NativeEndian.Uint64(drawn), uint64(clock))
		}
		if n%4096 == 0 && unix.Access(filepath.Join(dir, FileRelease), unix.F_OK) == nil {
			break
		}
	}
	check(os.WriteFile(filepath.Join(dir, "partial"), lines, 0o644))
	check(os.Rename(filepath.Join(dir, "partial"), filepath.Join(dir, FileResult)))
}
