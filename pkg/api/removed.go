package api

import "time"

// A RemovedWorkspace is one whose disk is still kept, so that it can be undeleted.
type RemovedWorkspace struct {
	// ID tells it from the others that had its name.
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	RemovedAt time.Time `json:"removed_at"`
	// ExpiresAt is when it goes for good, unless the host's disk runs low before.
	ExpiresAt time.Time         `json:"expires_at"`
	Template  string            `json:"template"`
	Repo      string            `json:"repo"`
	Labels    map[string]string `json:"labels"`
	// Problem says why it would come back broken.
	Problem string `json:"problem,omitempty"`
}

// UndeleteRequest says how to bring a removed workspace back.
type UndeleteRequest struct {
	// As is its new name. Empty means the one that it had.
	As string `json:"as,omitempty"`
}
