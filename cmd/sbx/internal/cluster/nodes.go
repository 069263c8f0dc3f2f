package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// NodeLabel marks the lease of a node, and ReportAnnotation has its [Report] as JSON.
	NodeLabel        = Group + "/node"
	ReportAnnotation = Group + "/report"
	// DrainAnnotation is set on the lease of a node that is to take no workspaces, and to give up those it has.
	DrainAnnotation = Group + "/drain"
	// LostAnnotation is set on the lease of a node before any workspace is taken from it, and removed by that node.
	LostAnnotation = Group + "/lost"
	// ObsoleteAnnotation lists the snapshots and templates that routers are yet to remove from a node.
	ObsoleteAnnotation = Group + "/obsolete"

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

// Lasts is how long a renewal holds.
func (l *Lease) Lasts() time.Duration {
	return time.Duration(l.Spec.LeaseDurationSeconds) * time.Second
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

	// Stopping says that it is shutting down, or has.
	Stopping bool `json:"stopping,omitempty"`
	// Tenants has, by the UID of each tenant that is being deleted, what the node still has of it, in words.
	// That is [NothingKept] for an empty state directory, and empty for none at all.
	Tenants map[string]string `json:"tenants,omitempty"`
}

// A Node is a lease, as it has been watched.
type Node struct {
	Name string
	Report
	Draining bool
	// Heard is when its lease was last renewed, by this host's clock.
	Heard time.Time
	// Lasts is how long that renewal holds.
	Lasts time.Duration
	// Lost says that it has been silent for longer than its lease while others were heard. Time
	// in which none is heard, as with the API server or this process away, does not count.
	Lost bool
	// Live says that it takes calls: it is neither lost nor shutting down.
	Live bool
}

// hearing is the renewals of the leases, as this process has seen them come.
type hearing struct {
	mu       sync.Mutex
	renewals map[string]*renewal
	latest   time.Time
}

type renewal struct {
	Node
	at    time.Time
	until time.Time
}

func (h *hearing) hear(name string, lease *Lease) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if lease == nil {
		delete(h.renewals, name)
		return
	}
	now := &renewal{Node: Node{Name: name, Heard: time.Now(), Lasts: lease.Lasts()}, at: lease.Spec.RenewTime.Time}
	_, now.Draining = lease.Annotations[DrainAnnotation]
	_ = json.Unmarshal([]byte(lease.Annotations[ReportAnnotation]), &now.Report) // without an address it is not live
	before := h.renewals[name]
	switch {
	case before != nil && before.at.Equal(now.at):
		now.Heard, now.until = before.Heard, before.until
	case before == nil && now.at.Before(now.Heard):
		// Another host's clock is believed only for what happened before the watch began.
		now.Heard, now.until = now.at, now.at.Add(now.Lasts)
	default:
		now.until = now.Heard.Add(now.Lasts)
		// After a silence of all, those who were not lost before it get time to find their way back.
		for _, r := range h.renewals {
			if now.Heard.Sub(h.latest) > now.Lasts/2 && !r.until.Before(h.latest) {
				r.until = now.Heard.Add(2 * r.Lasts)
			}
		}
	}
	if h.renewals == nil {
		h.renewals = map[string]*renewal{}
	}
	if h.renewals[name] = now; now.Heard.After(h.latest) {
		h.latest = now.Heard
	}
}

func (r *renewal) judged(latest time.Time) Node {
	n := r.Node
	n.Lost = r.until.Before(latest)
	n.Live = !n.Lost && n.Address != "" && !n.Stopping
	return n
}

// Nodes lists them by name.
func (c *Cluster) Nodes() []Node {
	c.hearing.mu.Lock()
	nodes := make([]Node, 0, len(c.hearing.renewals))
	for _, r := range c.hearing.renewals {
		nodes = append(nodes, r.judged(c.hearing.latest))
	}
	c.hearing.mu.Unlock()
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Node gives one of [Cluster.Nodes].
func (c *Cluster) Node(name string) (_ Node, known bool) {
	c.hearing.mu.Lock()
	defer c.hearing.mu.Unlock()
	if r := c.hearing.renewals[name]; r != nil {
		return r.judged(c.hearing.latest), true
	}
	return Node{}, false
}

// Tag stands for a node in the names and IDs of throwaway workspaces, which have no object.
func Tag(node string) string {
	sum := sha256.Sum256([]byte(node))
	return hex.EncodeToString(sum[:TagLength/2])
}

// TagOf gives the last part of a workspace's name, if that has the form of a tag. It looks past the number of a fork.
func TagOf(name string) string {
	if stem := strings.TrimRight(name, "0123456789"); strings.HasSuffix(stem, "-") && len(name)-len(stem) < TagLength {
		name = stem[:len(stem)-1]
	}
	tag := name[strings.LastIndexByte(name, '-')+1:]
	if _, err := hex.DecodeString(tag); err != nil || len(tag) != TagLength {
		return ""
	}
	return tag
}
