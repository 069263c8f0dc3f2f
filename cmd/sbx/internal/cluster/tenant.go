package cluster

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// A Tenant exists on every node that has had work of it.
type Tenant struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              TenantSpec   `json:"spec"`
	Status            TenantStatus `json:"status,omitzero"`
}

// A TenantSpec is a quota, with sizes as the command line takes them.
type TenantSpec struct {
	MaxWorkspaces int      `json:"maxWorkspaces,omitempty"`
	MaxCPUs       int      `json:"maxCPUs,omitempty"`
	MaxMemory     string   `json:"maxMemory,omitempty"`
	MaxDisk       string   `json:"maxDisk,omitempty"`
	Egress        string   `json:"egress,omitempty"`
	Allow         []string `json:"allow,omitempty"`
	Deny          []string `json:"deny,omitempty"`
}

// A TenantStatus says how the quota is shared out.
type TenantStatus struct{}
