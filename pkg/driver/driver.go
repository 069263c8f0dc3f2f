// Package driver is the contract between sbx and the runtimes that run guests.
//
// A guest at rest is one or two directories whose contents belong to the
// driver: its disk, and its memory if that was saved. Callers rename them
// freely within the state directory, so they hold no absolute paths. The files
// of a memory directory are immutable, and callers copy one by hard-linking them.
package driver

import (
	"context"
	"errors"
	"io"
	"os"

	"sbx/internal/base/image"
	"sbx/internal/base/link"
)

// Shape is the size of a machine.
type Shape struct {
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
}

// Runtime is what a driver found on this host.
type Runtime struct {
	// Isolation is "microvm", "emulated-microvm" or "gvisor".
	Isolation string `json:"isolation"`
	// Version is the runtime's name and version, for people.
	Version string `json:"version"`
	// Fingerprint is equal wherever saved memory can be restored: it covers
	// the runtime's format and the CPU.
	Fingerprint string `json:"fingerprint"`
}

// ErrMemoryUnusable means that saved memory will never load here. The disk is
// as it was, and the caller boots from it.
var ErrMemoryUnusable = errors.New("the saved memory cannot be restored")

// ErrNothingLost is in an error from CheckDisk about damage that costs the guest no file.
var ErrNothingLost = errors.New("nothing is lost")

// A Driver makes disks and runs guests on them. It keeps no state of its own
// in memory: the daemon and each supervisor have one each.
//
// Every method makes the directories that it is to fill, and has synced them
// when it returns. After a failure the caller removes what is left.
type Driver interface {
	// Probe says how guests would run here, or why they cannot and how to mend that.
	Probe(ctx context.Context) (Runtime, error)

	// NewDisk makes a disk that holds img.
	NewDisk(ctx context.Context, dir string, img *image.Image, shape Shape) error

	// CloneDisk makes dst a disk with the contents of src, on which no guest
	// is running. Neither sees the other's writes or depends on the other.
	// Several clones of one src may be made at once.
	CloneDisk(ctx context.Context, src, dst string) error

	// CheckDisk says what is damaged in a disk or a volume, as far as the host can tell.
	// It passes over what a running guest may be changing.
	CheckDisk(ctx context.Context, dir string) error

	Volumes

	// Start prepares a guest, frozen: nothing is written to the disk before
	// [Machine.Run]. It may return [ErrMemoryUnusable]. The context bounds the
	// start alone. The runtime dies with the calling process.
	Start(ctx context.Context, spec Spec) (Machine, error)
}

// A Fetcher is a [Driver] whose runtime may have to be downloaded. Probe
// downloads nothing, and Start does if Fetch has not.
type Fetcher interface {
	Fetch(ctx context.Context) error
}

// Spec says what to start.
type Spec struct {
	Shape Shape
	Disk  string
	// Volumes has the size of each volume in Disk. Saved memory needs those that it was saved with.
	Volumes []int64
	// Memory is the saved memory to restore, or empty to boot from the disk.
	// It is renamed between Start and Run, so Start opens what it will need.
	Memory string
	// Run is an empty directory for the driver's sockets and scratch files.
	// Its path may be too long for a socket address.
	Run string
	// AgentKey is the public key that a newly booted agent is to trust.
	AgentKey []byte
	// Console takes the guest's console and the runtime's own messages.
	Console io.Writer
	// Lock is inherited by the runtime, so that the workspace counts as
	// running for as long as anything could write to its disk.
	Lock *os.File
}

// A Machine is a started guest. Only Kill and Done may be called while another
// method is running.
type Machine interface {
	// Link is the host's end of the guest's network link.
	Link() link.Link

	// Run lets a frozen guest go on.
	Run(ctx context.Context) error

	// Snapshot saves the disk and the memory as of one instant, freezing the
	// guest as briefly as it can. The guest goes on, whatever the result.
	Snapshot(ctx context.Context, disk, memory string) error

	// Suspend saves the memory, flushes the disk in place, and leaves the
	// guest frozen for Kill or Run. After a failure the guest goes on.
	Suspend(ctx context.Context, memory string) error

	// Kill ends the runtime and waits until it is gone. It can be repeated.
	Kill()

	// Done is closed when the runtime is gone, for whatever reason.
	Done() <-chan struct{}
}
