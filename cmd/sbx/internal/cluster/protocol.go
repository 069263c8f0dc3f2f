package cluster

import (
	"net/http"
	"strconv"
	"strings"

	"sbx/pkg/api"
)

const (
	// FenceHeader tells a node which copy of a workspace the router means.
	FenceHeader = "Sbx-Fence"
	// NodeHeader, with the status 421, names the node to ask instead. Nothing has been done.
	NodeHeader = "Sbx-Node"

	// SyncPath, in a POST, has a node fetch the principal's tenant and its shared files.
	SyncPath = "/node/sync"
	// RemainsPath, in a GET, gives a [Remainder] for all that a node has.
	RemainsPath = "/node/remains"

	// ReservedAnnotation names the node that made the object, for a workspace that it was about to make.
	ReservedAnnotation = Group + "/reserved-by"
)

// A Remainder is something that is still on a node.
type Remainder struct {
	Tenant string `json:"tenant,omitempty"`
	// Kind is workspace, throwaway, snapshot or volume.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Moves says that a drain takes it away. Problem is why it has not.
	Moves   bool   `json:"moves"`
	Problem string `json:"problem,omitempty"`
}

// A Fence is the oldest copy of a workspace that may serve a call. The zero value lets any.
type Fence struct {
	ID    string
	Epoch int64
}

// Attach puts the workspace's fence on a request for it.
func (w *Workspace) Attach(h http.Header) {
	if h.Del(FenceHeader); w.Status.ID != "" {
		h.Set(FenceHeader, w.Status.ID+"."+strconv.FormatInt(w.Status.Epoch, 10))
	}
}

// ReadFence gives what [Workspace.Attach] wrote.
func ReadFence(h http.Header) Fence {
	id, number, _ := strings.Cut(h.Get(FenceHeader), ".")
	epoch, _ := strconv.ParseInt(number, 10, 64)
	return Fence{id, epoch}
}

// Stale reports whether a workspace that a node lists is a copy that another node has taken over.
func (c *Cluster) Stale(tenant, node string, w api.Workspace) bool {
	o := c.Workspaces.Get(WorkspaceName(tenant, w.Name))
	return o != nil && o.Status.ID != "" && o.Status.ID == w.ID && o.Status.Node != "" && o.Status.Node != node
}
