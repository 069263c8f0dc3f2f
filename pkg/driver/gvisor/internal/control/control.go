// Package control is what a supervisor and its sandbox say to each other.
//
// Saved memory is restored by the program that saved it, so a supervisor has
// to go on speaking this to older sandboxes. Add to it, and change nothing
// without raising [Version].
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/pkg/driver/internal/memlayer"
	"sbx/pkg/driver/internal/store"
)

const (
	// Version is part of the driver's fingerprint.
	Version = 1
	// Role is the first argument that makes the binary a sandbox.
	Role = "__gvisor"
	// Socket is the sandbox's end of the conversation.
	Socket = Conn(3)

	maxMessage = 192 << 10
	maxFiles   = 16
)

// Config says what to run. Files are the numbers of inherited descriptors.
type Config struct {
	// Jail is an empty directory that has been removed.
	Jail int `json:"jail"`
	// Probe asks for a reply as soon as the sandbox is known to work, and no guest.
	Probe bool `json:"probe,omitempty"`

	Link int `json:"link"`
	// Disks are the root and then the volumes.
	Disks   []Disk `json:"disks"`
	Payload Disk   `json:"payload"`
	// Memory is the kernel's state, its index of the pages, and the index of MemoryLayers.
	// For flat memory the third is the pages. Without them, Argv is booted.
	Memory       []int    `json:"memory,omitempty"`
	MemoryLayers []Layer  `json:"memory_layers,omitempty"`
	Argv         []string `json:"argv,omitempty"`

	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	// SandboxBytes bounds the guest's memory and the kernel's own together.
	SandboxBytes int64    `json:"sandbox_bytes"`
	HostReserve  int64    `json:"host_reserve"`
	HostBoot     [16]byte `json:"host_boot"`
}

// MemoryLimit is more than saved pages can add up to, even if the sandbox was about to stop for them.
func (c Config) MemoryLimit() int64 { return 2 * c.SandboxBytes }

// Disk is [store.Files], with how much may be added to its image.
type Disk struct {
	Bytes  int64   `json:"bytes"`
	Head   int     `json:"head"`
	Layers []Layer `json:"layers"`
}

type Layer struct {
	Number uint32 `json:"number"`
	File   int    `json:"file"`
	// ReadOnly is [store.Layer.ReadOnly], or 0.
	ReadOnly int `json:"read_only,omitempty"`
}

// The operations. A sandbox sends one [Reply] for each.
const (
	// Prepare comes first, once the sandbox is in its cgroup. It has no children until then.
	Prepare = "prepare"
	Run     = "run"
	// Suspend comes with the files of the memory, and leaves the guest frozen.
	Suspend = "suspend"
	// Snapshot comes with those and the next top layer of each disk, for writing and then for reading alone.
	// A program that writes flat memory gets only the first of each pair.
	Snapshot = "snapshot"
	// SnapshotDisk comes with those layers alone. Older sandboxes refuse it, and CountChanges too.
	SnapshotDisk = "snapshot-disk"
	CountChanges = "count-changes"
	// Halt freezes the guest for good, and settles its disks. Older sandboxes refuse it.
	Halt = "halt"
	// Unpack comes with a pipe that carries a tar archive. Without one it only asks whether Dir will do.
	Unpack = "unpack"
)

// MemoryFiles is how many files a capture fills: the kernel's state, its index of the pages, the
// index of the changes, and the new layer. A program that writes flat memory gets the first two, and one for all pages.
const MemoryFiles = 4

type Request struct {
	Op      string           `json:"op"`
	Layers  []uint32         `json:"layers,omitempty"`
	Config  Config           `json:"config,omitzero"`
	Dir     []byte           `json:"dir,omitempty"`
	Capture memlayer.Capture `json:"capture,omitzero"`
}

type Reply struct {
	Error string `json:"error,omitempty"`
	// BadMemory says that the error was in loading the saved memory.
	BadMemory bool            `json:"bad_memory,omitempty"`
	Captures  []store.Capture `json:"captures,omitempty"`
	// Changes is the sum of [store.Store.Changes].
	Changes uint64 `json:"changes,omitempty"`
}

// Err gives the failure, if any. The kernel's saving code keeps only the text of its causes.
func (r Reply) Err() error {
	if r.Error == "" {
		return nil
	}
	text := strings.ToValidUTF8(strings.Map(func(c rune) rune {
		if c < ' ' || c == 0x7f {
			return ' '
		}
		return c
	}, r.Error[:min(len(r.Error), 500)]), "")
	for _, errno := range []unix.Errno{unix.ENOSPC, unix.EDQUOT} {
		if strings.Contains(r.Error, errno.Error()) {
			return fmt.Errorf("write to the state directory: %w", errno)
		}
	}
	return errors.New(text)
}

// A Conn is one end of a blocking SOCK_SEQPACKET pair.
type Conn int

func (c Conn) Send(message any, files ...*os.File) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	for {
		if err := unix.Sendmsg(int(c), data, rights, nil, unix.MSG_NOSIGNAL); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Receive gives [io.EOF] once the other end is gone. Unless wantFiles, the kernel drops any that were sent.
func (c Conn) Receive(message any, wantFiles bool) (fds []int, err error) {
	data := make([]byte, maxMessage)
	var rights []byte
	if wantFiles {
		rights = make([]byte, unix.CmsgSpace(4*maxFiles))
	}
	var n, rightsLength int
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, rightsLength, _, _, err = unix.Recvmsg(int(c), data, rights, unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil {
		return nil, err
	}
	if n == 0 {
		return nil, io.EOF
	}
	if parts, err := unix.ParseSocketControlMessage(rights[:rightsLength]); err == nil && len(parts) == 1 {
		fds, _ = unix.ParseUnixRights(&parts[0])
	}
	return fds, json.Unmarshal(data[:n], message)
}
