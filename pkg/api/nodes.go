package api

import "time"

// A Node is a machine of a cluster that runs workspaces.
type Node struct {
	Name string `json:"name"`
	// State is ready, stopped, silent for one that this router cannot reach, or lost for one whose lease has run out.
	State string `json:"state"`
	// Draining says that it takes no new workspaces, and gives up those it has.
	Draining bool   `json:"draining"`
	Address  string `json:"address"`
	Version  string `json:"version"`
	// Processes go on through a move between nodes with the same CPUModel and Runtime.
	CPUModel string `json:"cpu_model"`
	Runtime  string `json:"runtime"`

	// The figures are those that it reported at HeardAt.
	HeardAt         time.Time `json:"heard_at"`
	CPUs            int       `json:"cpus"`
	MemoryBytes     int64     `json:"memory_bytes"`
	FreeMemoryBytes int64     `json:"free_memory_bytes"`
	FreeDiskBytes   int64     `json:"free_disk_bytes"`
	Workspaces      int       `json:"workspaces"`
	Running         int       `json:"running"`
}

// Drained is the result of a drain.
type Drained struct {
	// Moved counts the workspaces that left while the call waited.
	Moved int         `json:"moved"`
	Left  []LeftThing `json:"left"`
}

// A LeftThing is still on a node that has been drained, and nowhere else.
type LeftThing struct {
	Tenant string `json:"tenant"`
	// Kind is workspace, throwaway, snapshot, template or volume.
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}
