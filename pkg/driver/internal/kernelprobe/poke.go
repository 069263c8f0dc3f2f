package kernelprobe

import (
	"os"

	"golang.org/x/sys/unix"
)

// poke stores each byte of its input at the start of a file, through one mapping, and echoes it.
func poke(path string) {
	f := must(os.OpenFile(path, os.O_RDWR, 0))
	mapped := must(unix.Mmap(int(f.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	for b := make([]byte, 1); ; {
		if _, err := os.Stdin.Read(b); err != nil {
			return
		}
		mapped[0] = b[0]
		must(os.Stdout.Write(b))
	}
}
