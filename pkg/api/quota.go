package api

import "time"

// A QuotaStatus sets what a daemon uses beside the most that it may.
type QuotaStatus struct {
	Quota Quota     `json:"quota"`
	Used  Resources `json:"used"`
}

// Consumption is what has been used over some time.
type Consumption struct {
	// VCPUSeconds and MemoryGiBSeconds go by the sizes of guests, for as long as they run.
	VCPUSeconds      float64 `json:"vcpu_seconds"`
	MemoryGiBSeconds float64 `json:"memory_gib_seconds"`
	// StorageGiBHours goes by the bytes that are stored, each shared file once.
	StorageGiBHours float64 `json:"storage_gib_hours"`
	// EgressBytes is what guests have sent out.
	EgressBytes int64 `json:"egress_bytes"`
}

// An AccountRequest chooses a part of the account. It goes in the query, and every field may be left out.
type AccountRequest struct {
	// Tenant leaves out the operator and all other tenants.
	Tenant string    `json:"tenant,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	// By divides each tenant's row: "workspace", or "label:KEY".
	By string `json:"by,omitempty"`
}

// An Account is what has been used, in all and row by row.
type Account struct {
	Consumption
	// Since is null for all that is on record.
	Since *time.Time   `json:"since"`
	Until time.Time    `json:"until"`
	By    string       `json:"by"`
	Rows  []AccountRow `json:"rows"`
	// Missing has a sentence for each node or tenant whose part is left out or out of date.
	Missing []string `json:"missing"`
}

// An AccountRow is the part of one tenant, or of one of its groups.
type AccountRow struct {
	// Tenant is empty for the operator.
	Tenant string `json:"tenant"`
	// Group is a workspace's name or a label's value. It is empty for what has none.
	Group string `json:"group"`
	// Other marks the row for groups that were too many to be kept apart.
	Other bool `json:"other,omitempty"`
	Consumption
}
