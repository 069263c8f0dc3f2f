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

const format = 1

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
}

// A Volume is a further disk of a machine.
type Volume struct {
	agentproto.Mount
	Bytes int64 `json:"bytes"`
}

func Read(dir layout.Machine) (Record, error) {
	var r Record
	err := durable.ReadRecord(dir.Record(), format, &r)
	return r, err
}

func (r Record) Write(dir layout.Machine) error {
	return durable.WriteRecord(dir.Record(), format, r)
}

// HasMemory reports whether dir holds saved memory.
func HasMemory(dir layout.Machine) bool {
	_, err := os.Stat(dir.Memory())
	return err == nil
}
