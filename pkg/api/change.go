package api

// What the owner of a workspace has changed about it.
const (
	AuditSet     AuditKind = "set"     // Detail says what, without the values of variables
	AuditRenamed AuditKind = "renamed" // Target is the new name, and Detail has the old
)

// WorkspaceSettings are what a [SetRequest] changes.
type WorkspaceSettings struct {
	// Env names the variables. It has neither their values nor those of the image or the devcontainer.json.
	Env    []string          `json:"env"`
	Labels map[string]string `json:"labels"`
	// OnStart has the shell commands that run after each boot from disk, apart from a devcontainer.json's.
	OnStart []string `json:"on_start"`
}

// SetRequest changes a workspace's settings. What it unsets goes first, and what it does not name stays.
type SetRequest struct {
	Env         map[string]string `json:"env,omitempty"`
	UnsetEnv    []string          `json:"unset_env,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	UnsetLabels []string          `json:"unset_labels,omitempty"`
	// OnStart adds start commands. In a running workspace, those that are new also run now.
	OnStart      []string `json:"on_start,omitempty"`
	UnsetOnStart []string `json:"unset_on_start,omitempty"`
	ClearOnStart bool     `json:"clear_on_start,omitempty"`
}

// RenameRequest has a workspace's new name.
type RenameRequest struct {
	Name string `json:"name"`
}
