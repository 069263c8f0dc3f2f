package fusedir

import (
	"encoding/binary"
	"errors"
	"io"
	"log"
	"os"
	"runtime"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// maxTransfer is the most that the kernel puts in one request, unless it is configured otherwise.
	maxTransfer = 1 << 20
	maxMessage  = maxTransfer + 4096
)

// Serve answers the requests of a mounted device until the mount is gone, and then closes the device.
func Serve(device *os.File, console io.Writer) *Dir {
	d := &Dir{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), log: log.New(console, "sbx: ", 0),
		names: map[string]uint64{}, nodes: map[uint64]node{}, lastID: fuse.FUSE_ROOT_ID,
	}
	go d.serve(device)
	return d
}

// serve takes one request at a time, as Firecracker makes them. The library's own
// loop would pass them around among threads, none of which could then share the client's CPU.
func (d *Dir) serve(device *os.File) {
	defer device.Close()
	runtime.LockOSThread() // for good, since its affinity changes
	d.pairing.server = unix.Gettid()
	defer d.pairing.end()
	protocol := fuse.NewProtocolServer(d, &fuse.MountOptions{MaxWrite: maxTransfer, Logger: d.log})
	for fd, in, out := int(device.Fd()), make([]byte, maxMessage), make([]byte, maxMessage); ; {
		n, err := unix.Read(fd, in)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) { // The second is for a request that was withdrawn.
			continue
		} else if err != nil {
			return
		}
		d.pairing.noteRequest()
		if n, _ = protocol.HandleRequest([][]byte{in[:n]}, [][]byte{out}); n > 0 {
			_, _ = unix.Write(fd, out[:binary.NativeEndian.Uint32(out)]) // It fails if the client is gone.
		}
	}
}
