package api

import "time"

// A Tenant has workspaces, names, secrets and logs that nobody else's tokens or keys reach.
type Tenant struct {
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
	Quota     Quota     `json:"quota"`
	// Used is what counts against the quota now.
	Used Resources `json:"used"`
	// Problem says why Quota or Used is not known.
	Problem string `json:"problem,omitempty"`
}

// TenantRequest describes a new tenant.
type TenantRequest struct {
	Name  string `json:"name"`
	Quota Quota  `json:"quota,omitzero"`
}

// Resources are what a quota counts. CPUs and memory count while a workspace runs.
type Resources struct {
	Workspaces  int   `json:"workspaces"`
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
}

// A Quota is the most that a tenant may have.
type Quota struct {
	// Max has 0 for no limit.
	Max Resources `json:"max,omitzero"`
	// Egress is a ceiling: a workspace reaches only what both this and its own policy allow.
	Egress Egress `json:"egress,omitzero"`
}
