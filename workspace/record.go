package workspace

import (
	"time"

	"sbx/internal/state/checkouts"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const format = 1

// record is a workspace's identity and settings. What is in the guest is
// described by the machine's own record, which a restore replaces with it.
type record struct {
	Containment api.Containment `json:"containment,omitzero"`
	// Size is what the machine is given at each boot, once the workspace has been resized.
	Size api.Size `json:"size,omitzero"`

	Git checkouts.Grant `json:"git,omitzero"`

	// ID is also the guest's machine-id.
	ID string `json:"id"`
	// Batch names the create or fork that made it. See [layout.Home.Pending].
	Batch     string    `json:"batch"`
	CreatedAt time.Time `json:"created_at"`
	Parent    string    `json:"parent,omitempty"`
	Snapshot  string    `json:"snapshot,omitempty"`
	// ParentID tells the parent from others that have had its name. Older forks have none.
	ParentID string `json:"parent_id,omitempty"`
	// Volumes are those that it has for as long as it exists.
	Volumes []api.Mount `json:"volumes,omitempty"`
	// Lease is set on a throwaway. See [leases].
	Lease string `json:"lease,omitempty"`

	Env    map[string]string `json:"env,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// NextOnStart is set from a change of the start commands until the machine's record has them.
	NextOnStart *[]hook.Sequence `json:"next_on_start,omitempty"`
	// NeverWoken marks a fork that was made paused. Like any other, it must not run on if it cannot be given its own identity.
	NeverWoken bool `json:"never_woken,omitempty"`
}

func readRecord(dir layout.Workspace) (record, error) {
	var r record
	err := durable.ReadRecord(dir.Record(), format, &r)
	return r, err
}

func (r record) write(dir layout.Workspace) error {
	return durable.WriteRecord(dir.Record(), format, r)
}
