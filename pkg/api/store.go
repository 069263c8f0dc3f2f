package api

import "time"

// What a store holds.
const (
	// StoredSnapshot is an exported snapshot.
	StoredSnapshot = "snapshot"
	// StoredBackup stays until somebody removes it.
	StoredBackup = "backup"
	// StoredOffload is the only copy of an offloaded workspace. Its host removes it when that is over.
	StoredOffload = "offload"
)

// Stored describes a snapshot or a workspace in a store, which is a prefix in an S3 bucket.
type Stored struct {
	Address string `json:"address"`
	// Kind is snapshot, backup or offload.
	Kind string `json:"kind"`
	// Name is that of the snapshot or the workspace. WorkspaceID is empty for a snapshot.
	Name        string `json:"name"`
	WorkspaceID string `json:"workspace_id"`
	// TakenAt is the moment whose state it holds.
	TakenAt time.Time `json:"taken_at"`
	Driver  string    `json:"driver"`
	// Memory says that it holds processes, which go on where the runtime has this Fingerprint.
	Memory      bool   `json:"memory"`
	Fingerprint string `json:"fingerprint,omitempty"`
	// DataBytes is the size of its files, without their holes.
	DataBytes int64 `json:"data_bytes"`
	// Snapshot describes an exported one as an import would.
	Snapshot *Snapshot `json:"snapshot,omitempty"`
	// Problem says why it cannot be read.
	Problem string `json:"problem,omitempty"`
}

// Sent is the result of an export or a backup.
type Sent struct {
	Stored
	// SentBytes is the compressed size of the layers that the store lacked.
	SentBytes int64 `json:"sent_bytes"`
	// Unchanged says that the last backup still holds the workspace as it is. Address is that one's, and TakenAt is now.
	Unchanged bool `json:"unchanged,omitempty"`
}

// A Backup is the last that was made of a workspace, or the one that it was adopted from.
type Backup struct {
	Address string    `json:"address"`
	TakenAt time.Time `json:"taken_at"`
	Memory  bool      `json:"memory"`
}

// ExportRequest says where in S3 a snapshot is to go.
type ExportRequest struct {
	// Address is s3://BUCKET/PREFIX/NAME. One that ends in a slash gets the snapshot's name, and an empty one is in the daemon's store.
	Address string `json:"address,omitempty"`
	// Whole keeps its labels, secrets, host ports and access to repositories, for the hosts that have this one's key.
	Whole bool `json:"whole,omitempty"`
	// Verify reads back every layer, and sends again those that are damaged.
	Verify bool `json:"verify,omitempty"`
}

// ImportRequest makes a snapshot from one in S3.
type ImportRequest struct {
	Address string `json:"address"`
	// Name replaces the snapshot's own.
	Name string `json:"name,omitempty"`
}

// StoreRequest names a store as s3://BUCKET/PREFIX. An empty one is the daemon's, which is the only one that a token may use.
type StoreRequest struct {
	Store string `json:"store,omitempty"`
}

// BackupRequest says how to copy a workspace to a store.
type BackupRequest struct {
	StoreRequest
	// DiskOnly leaves out the processes of a workspace that runs. Those of a paused one are always kept.
	DiskOnly bool `json:"disk_only,omitempty"`
	// Verify reads back every layer, and sends again those that are damaged.
	Verify bool `json:"verify,omitempty"`
}

// AdoptRequest makes a workspace of this host from a backup.
type AdoptRequest struct {
	Address string `json:"address"`
	// Name replaces the one that it had at the backup.
	Name string `json:"name,omitempty"`
	// Moved says that it counted against the same quota on another host, so the quota does not refuse it.
	Moved bool `json:"moved,omitempty"`
}

// DropRequest deletes this host's copy of a workspace.
type DropRequest struct {
	// ID keeps another workspace that has taken the name from being deleted.
	ID string `json:"id"`
	// KeepVolumes is for a workspace whose volumes no other host has.
	KeepVolumes bool `json:"keep_volumes,omitempty"`
}

// ListStoredRequest says what to list.
type ListStoredRequest struct {
	StoreRequest
	// WorkspaceID leaves out all but the copies of that workspace.
	WorkspaceID string `json:"workspace_id,omitempty"`
	// Kind leaves out the other kinds.
	Kind string `json:"kind,omitempty"`
}

// RemoveStoredRequest deletes one thing from a store. Its layers stay until the store is pruned.
type RemoveStoredRequest struct {
	Address string `json:"address"`
	// Force deletes even the only copy of a workspace that another host has offloaded.
	Force bool `json:"force,omitempty"`
}
