package cluster

import (
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/internal/base/units"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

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

	HostPorts      []uint16 `json:"hostPorts,omitempty"`
	Bandwidth      string   `json:"bandwidth,omitempty"`
	MaxConnections int      `json:"maxConnections,omitempty"`
}

// A TenantStatus says how the quota is shared out.
type TenantStatus struct {
	// Shares are by the name of a node.
	Shares map[string]Share `json:"shares,omitempty"`
	// Recall goes up when a node is short, and asks the others for all that they do not use.
	Recall int64 `json:"recall,omitempty"`
	// Problem says why its spec is not followed, or why it stays although it has been deleted.
	Problem string `json:"problem,omitempty"`
}

// A Share is the part of a quota that a node may use without asking.
type Share struct {
	Workspaces  int   `json:"workspaces,omitempty"`
	CPUs        int   `json:"cpus,omitempty"`
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
	DiskBytes   int64 `json:"diskBytes,omitempty"`
	// Answered is the last recall that the node has followed.
	Answered int64 `json:"answered,omitempty"`
}

// SpecOf is the reverse of [TenantSpec.Quota], to the byte.
func SpecOf(q api.Quota) TenantSpec {
	return TenantSpec{
		MaxWorkspaces: q.Max.Workspaces, MaxCPUs: q.Max.CPUs, MaxMemory: exactSize(q.Max.MemoryBytes), MaxDisk: exactSize(q.Max.DiskBytes),
		Egress: string(q.Egress.Mode), Allow: q.Egress.Allow, Deny: q.Egress.Deny,
		HostPorts: q.Egress.HostPorts, Bandwidth: exactSize(q.Egress.BandwidthBytes), MaxConnections: q.Egress.MaxConnections,
	}
}

// Quota reads and checks the spec, which anyone may have written with kubectl.
func (s TenantSpec) Quota() (api.Quota, error) {
	q := api.Quota{
		Max:    api.Resources{Workspaces: s.MaxWorkspaces, CPUs: s.MaxCPUs},
		Egress: api.Egress{Mode: api.EgressMode(s.Egress), Allow: s.Allow, Deny: s.Deny, HostPorts: s.HostPorts, MaxConnections: s.MaxConnections},
	}
	for _, size := range []struct {
		field, text string
		bytes       *int64
	}{{"maxMemory", s.MaxMemory, &q.Max.MemoryBytes}, {"maxDisk", s.MaxDisk, &q.Max.DiskBytes}, {"bandwidth", s.Bandwidth, &q.Egress.BandwidthBytes}} {
		if size.text == "" || size.text == "0" {
			continue
		}
		var err error
		if *size.bytes, err = units.ParseSize(size.text); err != nil {
			return api.Quota{}, fmt.Errorf("%s: %w", size.field, err)
		}
	}
	return q, quota.Check(q)
}

func exactSize(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	unit := 0
	for ; bytes%1024 == 0 && unit < 4; unit++ {
		bytes /= 1024
	}
	return strconv.FormatInt(bytes, 10) + "BKMGT"[unit:unit+1]
}
