package api

// Containment is what holds a workspace's untrusted code in, beyond the size of
// its machine. Forks inherit it, and so do workspaces made from a snapshot.
type Containment struct {
	// AuditKeepMS is how many milliseconds the audit log outlives the workspace. 0 means 30 days.
	AuditKeepMS int64 `json:"audit_keep_ms,omitempty"`
}
