package firecracker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver/firecracker/internal/program"
	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/microvm"
)

// The files of a memory directory, beside any layers.
const (
	ramFile    = "ram" // a sparse image, which restores map and so share
	stateFile  = "state"
	recordFile = "firecracker.json"

	// An sbx that knows only the first format would take the image for all of the memory.
	imageFormat   = 1
	layeredFormat = 2
)

type record struct {
	Version    program.Version `json:"version"`
	HostKernel string          `json:"host_kernel"`
	// Layered says that layers have the pages that differ from the image.
	Layered bool `json:"layered,omitempty"`
}

func (c *capture) writeRecord(layered bool) error {
	format := imageFormat
	if layered {
		format = layeredFormat
	}
	return durable.WriteRecord(c.path(recordFile), format, record{c.version, hostKernel(), layered})
}

func hostKernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}

// ram is the memory as of the last capture or the restore. Firecracker knows which pages differ from it, unless lostTrack.
type ram struct {
	size      int64
	lostTrack bool
	// run is the directory for links, which outlast those in a memory directory.
	run string

	// link leads to the image. It is empty for all zeros.
	link string
	// checksum is that of the image, if it is known.
	checksum *filesum.Sum

	stack *memlayer.Stack
	// layered is what the stack should hold.
	layered int64
}

func (r *ram) hasImage() bool { return r.link != "" && !r.lostTrack }

func (r *ram) setImage(path string, checksum *filesum.Sum) error {
	r.link, r.checksum = filepath.Join(r.run, "image"), checksum
	if err := os.RemoveAll(r.link); err != nil {
		return err
	}
	return durable.Share(path, r.link)
}

func (r *ram) forgetLayers() (err error) {
	r.layered = 0
	r.stack, err = memlayer.NewStack(filepath.Join(r.run, "layers"))
	return err
}

// openLayers takes up those of a memory directory.
func (r *ram) openLayers(memory string) (memlayer.Reader, error) {
	sums, err := filesum.Read(memory)
	if err != nil {
		return memlayer.Reader{}, err
	}
	layers, err := r.stack.Restore(memory, sums, r.size)
	r.layered = r.stack.Bytes()
	return layers, err
}

func writePages(to io.WriterAt) func(page uint64, data []byte) error {
	return func(page uint64, data []byte) error {
		_, err := to.WriteAt(data, int64(page)*memlayer.PageSize)
		return err
	}
}

// loadLayers writes them into the image as Firecracker has mapped it, where they become pages of its own.
func loadLayers(layers memlayer.Reader, pid int) error {
	mapped, err := microvm.OpenMapped(pid, ramFile)
	if err != nil {
		return err
	}
	defer mapped.Close()
	return layers.Each(writePages(mapped))
}

// mergeLayers is the slow way to restore: it makes an image of this guest's own, with the layers in it.
func (r *ram) mergeLayers(layers memlayer.Reader) error {
	merged := filepath.Join(r.run, "merged")
	defer os.Remove(merged)
	if err := durable.Copy(r.link, merged); err != nil {
		return fmt.Errorf("merge the layers of the saved memory: %w", err)
	}
	image, err := os.OpenFile(merged, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// Later captures may share it.
	if err := errors.Join(layers.Each(writePages(image)), image.Sync(), image.Close(), r.forgetLayers()); err != nil {
		return err
	}
	return r.setImage(merged, nil)
}
