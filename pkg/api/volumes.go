package api

import "time"

// A Volume is a disk that outlives the workspaces that use it, one at a time.
type Volume struct {
	Name      string    `json:"name"`
	SizeBytes int64     `json:"size_bytes"`
	CreatedAt time.Time `json:"created_at"`
	// Kind is gvisor or microvm, after the first workspace that used it. Until then it is empty.
	Kind string `json:"kind"`
	// Workspace is the one that has it now, if any.
	Workspace string `json:"workspace"`
	// Problem says why it cannot be used.
	Problem string `json:"problem,omitempty"`
}

// VolumeRequest describes a new volume.
type VolumeRequest struct {
	Name string `json:"name"`
	// SizeBytes takes the host's space only as it fills. 0 means 20 GiB.
	SizeBytes int64 `json:"size_bytes,omitempty"`
}

// A Mount puts a volume at an absolute path of a workspace.
type Mount struct {
	// Volume is empty where a workspace has a private copy, from a fork or a snapshot.
	Volume string `json:"volume"`
	Path   string `json:"path"`
}
