package cluster

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/pkg/api"
)

// A Workspace reserves the name of a lasting workspace, and says which node has it.
type Workspace struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              WorkspaceSpec   `json:"spec"`
	Status            WorkspaceStatus `json:"status,omitzero"`
}

// A WorkspaceSpec has what kubectl asks for, which counts at the create alone.
type WorkspaceSpec struct {
	// NodeName is the only node that may run it. As with a pod, it is filled in if it is left out.
	NodeName string `json:"nodeName,omitempty"`

	Template string            `json:"template,omitempty"`
	Image    string            `json:"image,omitempty"`
	Snapshot string            `json:"snapshot,omitempty"`
	Repo     string            `json:"repo,omitempty"`
	Ref      string            `json:"ref,omitempty"`
	CPUs     int               `json:"cpus,omitempty"`
	Memory   string            `json:"memory,omitempty"`
	Disk     string            `json:"disk,omitempty"`
	Idle     string            `json:"idle,omitempty"`
	TTL      string            `json:"ttl,omitempty"`
	OnExpire string            `json:"onExpire,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
}

// A WorkspaceStatus is what its node last said of it.
type WorkspaceStatus struct {
	// ID is empty until the workspace has been made.
	ID        string     `json:"id,omitempty"`
	State     api.State  `json:"state,omitempty"`
	ExpiresAt *time.Time `json:"expiresAt,omitempty"`
	Problem   string     `json:"problem,omitempty"`
}

// WorkspaceName gives the name of a workspace's object: NAME for the operator's, and TENANT.NAME for a tenant's.
func WorkspaceName(tenant, name string) string {
	if tenant == "" {
		return name
	}
	return tenant + "." + name
}

// Names undoes [WorkspaceName].
func (w *Workspace) Names() (tenant, name string) {
	if tenant, name, dotted := strings.Cut(w.Name, "."); dotted {
		return tenant, name
	}
	return "", w.Name
}
