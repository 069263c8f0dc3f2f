package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// NodeLabel marks the lease of a node, and ReportAnnotation has its [Report] as JSON.
	NodeLabel        = Group + "/node"
	ReportAnnotation = Group + "/report"
	// DrainAnnotation is set on the lease of a node that is to take no workspaces, and to give up those it has.
	DrainAnnotation = Group + "/drain"

	// TagLength is that of a [Tag].
	TagLength = 8
)

// A Lease is Kubernetes's own. Each node renews one, which has its name.
type Lease struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		HolderIdentity       string           `json:"holderIdentity,omitempty"`
		LeaseDurationSeconds int              `json:"leaseDurationSeconds,omitempty"`
		RenewTime            metav1.MicroTime `json:"renewTime"`
	} `json:"spec"`
}

// A Report is what a node says of itself with each renewal.
type Report struct {
	// Address is the HOST:PORT at which routers reach it.
	Address string `json:"address"`
	Version string `json:"version"`
	// Saved memory fits the nodes with the same CPUModel and Runtime.
	CPUModel string `json:"cpu_model"`
	Runtime  string `json:"runtime"`

	CPUs            int   `json:"cpus"`
	MemoryBytes     int64 `json:"memory_bytes"`
	FreeMemoryBytes int64 `json:"free_memory_bytes"`
	FreeDiskBytes   int64 `json:"free_disk_bytes"`
	Workspaces      int   `json:"workspaces"`
	Running         int   `json:"running"`
}

// A Node is a lease, as it has been watched.
type Node struct {
	Name string
	Report
	Draining bool
	// Heard is when its lease was last renewed, by this host's clock.
	Heard time.Time
	// Live says that it has kept up with the others. When none is heard, as with
	// the API server away, it therefore stays as it was.
	Live bool
}

type renewal struct {
	Node
	at    time.Time
	lasts time.Duration
}

func (c *Cluster) hear(name string, lease *Lease) {
	if lease == nil {
		c.heard.Delete(name)
		return
	}
	now := renewal{Node{Name: name, Heard: time.Now()}, lease.Spec.RenewTime.Time, time.Duration(lease.Spec.LeaseDurationSeconds) * time.Second}
	_, now.Draining = lease.Annotations[DrainAnnotation]
	_ = json.Unmarshal([]byte(lease.Annotations[ReportAnnotation]), &now.Report) // without an address it is not live
	// Another host's clock is believed only for what happened before the watch began.
	if before, known := c.heard.Load(name); known && before.(renewal).at.Equal(now.at) {
		now.Heard = before.(renewal).Heard
	} else if !known && now.at.Before(now.Heard) {
		now.Heard = now.at
	}
	c.heard.Store(name, now)
}

// Nodes lists them by name.
func (c *Cluster) Nodes() []Node {
	var renewals []renewal
	var latest time.Time
	for _, value := range c.heard.Range {
		r := value.(renewal)
		if renewals = append(renewals, r); r.Heard.After(latest) {
			latest = r.Heard
		}
	}
	nodes := make([]Node, len(renewals))
	for i, r := range renewals {
		nodes[i] = r.Node
		nodes[i].Live = r.Address != "" && latest.Sub(r.Heard) <= r.lasts
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Tag stands for a node in the names and IDs of throwaway workspaces, which have no object.
func Tag(node string) string {
	sum := sha256.Sum256([]byte(node))
	return hex.EncodeToString(sum[:TagLength/2])
}
