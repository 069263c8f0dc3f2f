package api

import "time"

// An EventType says what an [Event] tells. Skip those that you do not know.
type EventType string

const (
	EventWorkspace        EventType = "workspace" // it is new to this stream, or has changed
	EventWorkspaceRemoved EventType = "workspace_removed"
	EventSnapshot         EventType = "snapshot"
	EventSnapshotRemoved  EventType = "snapshot_removed"
	// EventWorkload tells what runs in a workspace, in a stream that measures.
	EventWorkload EventType = "workload"
	// EventSynced comes once, after an event for each thing that existed when the stream began.
	EventSynced EventType = "synced"
)

// An Event is one line of the event stream. It carries the whole of what has
// changed, so a reader that keeps the last of each name has the present state.
type Event struct {
	Type      EventType  `json:"type"`
	Time      time.Time  `json:"time"`
	Name      string     `json:"name,omitempty"`
	Workspace *Workspace `json:"workspace,omitempty"`
	Snapshot  *Snapshot  `json:"snapshot,omitempty"`
	Workload  *Workload  `json:"workload,omitempty"`
}

// A Workload is what sbx keeps running in a workspace, as its guest describes it.
type Workload struct {
	// Processes are its jobs and named sessions.
	Processes []Process `json:"processes"`
	Services  []Service `json:"services,omitempty"`
}

// EventsRequest says what an event stream is for.
type EventsRequest struct {
	// Measure has running workspaces report their [Activity] and [Workload] while the stream is
	// open: every 2 seconds, and down to every 20 while they do nothing.
	Measure bool `json:"measure,omitempty"`
}
