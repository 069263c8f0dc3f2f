// Package machine keeps guests at rest. A machine directory is the same in a
// workspace, a snapshot and a base, so create, fork, snapshot and restore all
// come down to cloning one.
package machine

import (
	"os"

	"sbx/internal/base/image"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/checkouts"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
)

const (
	format = 1
	// offloadedFormat is for those records alone, so that an older sbx refuses them and reads all others.
	offloadedFormat = 2
)

// Record says what a machine is and what is in it.
type Record struct {
	Driver string `json:"driver"`
	// Isolation is as of the last start.
	Isolation string       `json:"isolation"`
	Shape     driver.Shape `json:"shape"`
	Template  string       `json:"template"`
	Config    image.Config `json:"config"`
	Repo      string       `json:"repo,omitempty"`
	Ref       string       `json:"ref,omitempty"`
	// RestoredBy is the attempt that last took a workspace back to this machine, if it had an ID.
	RestoredBy string `json:"restored_by,omitempty"`
	// OnStart runs after each boot from disk.
	OnStart      []hook.Sequence `json:"on_start,omitempty"`
	ForwardPorts []int           `json:"forward_ports,omitempty"`
	// Services are those of its Compose project, which start before OnStart.
	Services []agentproto.Service `json:"services,omitempty"`

	Git checkouts.Contents `json:"git,omitzero"`
	// Volumes are in the disk directory, by their index here.
	Volumes []Volume `json:"volumes,omitempty"`
	// Offloaded is set while a store has the disk and the memory in place of this directory.
	Offloaded *Offload `json:"offloaded,omitempty"`
}

// An Offload says where a machine's files are.
type Offload struct {
	Address string `json:"address"`
	// Endpoint is the server, or empty for AWS.
	Endpoint string `json:"endpoint,omitempty"`
	// SHA256 is that of the manifest at Address.
	SHA256 string `json:"sha256"`
	// Memory says that it has saved memory, and Bytes how much data its files have.
	Memory bool  `json:"memory"`
	Bytes  int64 `json:"bytes"`
	// Metered is the files that it had on a disk, for which it goes on being charged.
	Metered map[string]int64 `json:"metered,omitempty"`
}

// A Volume is a further disk of a machine.
type Volume struct {
	agentproto.Mount
	Bytes int64 `json:"bytes"`
}

func Read(dir layout.Machine) (Record, error) {
	var r Record
	err := durable.ReadRecord(dir.Record(), offloadedFormat, &r)
	return r, err
}

func (r Record) Write(dir layout.Machine) error {
	if r.Offloaded != nil {
		return durable.WriteRecord(dir.Record(), offloadedFormat, r)
	}
	return durable.WriteRecord(dir.Record(), format, r)
}

// HasMemory reports whether dir holds saved memory.
func HasMemory(dir layout.Machine) bool {
	_, err := os.Stat(dir.Memory())
	return err == nil
}
