package api

import "time"

// What an expiry does.
const (
	ExpirePause  = "pause"
	ExpireStop   = "stop"
	ExpireDelete = "delete" // after a snapshot, which is kept for 7 days
	// ExpireDiscard deletes it for good.
	ExpireDiscard = "discard"
)

// Timers sets a workspace's timers. A field that is left out takes its default
// in a new workspace, and otherwise stays as it is.
type Timers struct {
	// IdleMS is how long it may be idle before it is paused. 0 is off, and the default is 30 minutes.
	IdleMS *int64 `json:"idle_ms,omitempty"`
	// TTLMS is how long from now it expires. 0 is off, which is the default.
	TTLMS *int64 `json:"ttl_ms,omitempty"`
	// OnExpire is pause, which is the default, stop, delete or discard.
	OnExpire string `json:"on_expire,omitempty"`
	// CheckpointEveryMS is how often a disk-only snapshot is taken while it runs. 0 is off, which is the default.
	CheckpointEveryMS *int64 `json:"checkpoint_every_ms,omitempty"`
	// OffloadAfterMS is how long it may sleep before it is moved to the daemon's store. 0 is off, which is the default.
	OffloadAfterMS *int64 `json:"offload_after_ms,omitempty"`
	// Warn says whether its terminals are told of an expiry that is near. The default is true.
	Warn *bool `json:"warn,omitempty"`
}

// TimersRequest changes the timers of a workspace.
type TimersRequest struct {
	Timers
	// ExtendMS puts the expiry off by that long. It does not go with TTLMS.
	ExtendMS int64 `json:"extend_ms,omitempty"`
}

// Activity is the last that is known of a running workspace.
type Activity struct {
	// Sessions counts the open commands, shells, SSH connections and forwards.
	Sessions int `json:"sessions"`
	// MeasuredAt is when the guest reported the fields below, or null if it has not.
	MeasuredAt *time.Time `json:"measured_at"`
	// CPUPercent is 100 for each core that its processes keep busy.
	CPUPercent int `json:"cpu_percent"`
	// MemoryBytes leaves out the page cache.
	MemoryBytes int64 `json:"memory_bytes"`
	// Ports are the lowest 64 TCP ports that it listens on.
	Ports []uint16 `json:"ports,omitempty"`
}
