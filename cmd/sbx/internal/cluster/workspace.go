package cluster

import (
	"cmp"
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
	// NodeName is where it should be, and a change moves it. As with a pod, it is filled in if it is left out.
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
	ID string `json:"id,omitempty"`
	// Node has the copy that counts. It is empty from when one node lets go until the next takes over.
	Node string `json:"node,omitempty"`
	// Epoch rises with each node that takes over, which tells that node's copy from all earlier ones.
	Epoch int64 `json:"epoch,omitempty"`

	State     api.State  `json:"state,omitempty"`
	ExpiresAt *time.Time `json:"expiresAt,omitempty"`
	Problem   string     `json:"problem,omitempty"`
	Summary
	// CPUModel and Runtime are those of the node that last had it.
	CPUModel string `json:"cpuModel,omitempty"`
	Runtime  string `json:"runtime,omitempty"`

	// Backup is the one that counts, of all that the store may have.
	Backup *Backup `json:"backup,omitempty"`
	// Wake says that it sleeps only because of a move or a shutdown.
	Wake bool `json:"wake,omitempty"`
	// Leaving is set before its node lets go, so that calling the move off changes the object's version.
	Leaving bool `json:"leaving,omitempty"`
	// Move is set from when one node lets go until the workspace works on the next.
	Move *Move `json:"move,omitempty"`
	// Recovered is the last move that followed the loss of a node.
	Recovered *Move `json:"recovered,omitempty"`
	// Notices wait for the next call by someone who will read them.
	Notices []string `json:"notices,omitempty"`
}

// A Summary is what a list shows of a workspace whose node does not answer.
type Summary struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Template    string            `json:"template,omitempty"`
	CPUs        int               `json:"cpus,omitempty"`
	MemoryBytes int64             `json:"memoryBytes,omitempty"`
	CreatedAt   time.Time         `json:"createdAt,omitzero"`
}

// The states that only an object can have.
const (
	Moving api.State = "moving"
	// Lost waits for its node, or for one that can take its backup.
	Lost api.State = "lost"
	// Failed was applied, and could not be made.
	Failed api.State = "failed"
)

// A Backup is a workspace's copy in the store.
type Backup struct {
	Address string `json:"address"`
	// TakenAt is from before the capture, so the backup has every write that was acknowledged until then.
	TakenAt time.Time `json:"takenAt"`
	Memory  bool      `json:"memory,omitempty"`
	// Current says that the workspace has slept unchanged since.
	Current bool `json:"current,omitempty"`
}

// A Move is a workspace's way from one node to another.
type Move struct {
	From string `json:"from"`
	// LostAt is when From was last heard, if it did not let go by itself. BackupAt is then the age of what is left.
	LostAt   *time.Time `json:"lostAt,omitempty"`
	BackupAt *time.Time `json:"backupAt,omitempty"`
}

// Holder names the node that has the workspace or is making it, if there is one.
func (w *Workspace) Holder() string {
	if w.Status.ID == "" && w.Status.Node == "" {
		return w.Annotations[ReservedAnnotation]
	}
	return w.Status.Node
}

// Node names the node to which its calls go. It is empty until the workspace has been placed.
func (w *Workspace) Node() string { return cmp.Or(w.Holder(), w.Spec.NodeName) }

// Applied says that someone wrote the object to have the workspace made, and that it is yet to be.
func (w *Workspace) Applied() bool {
	return w.Status.ID == "" && w.Annotations[ReservedAnnotation] == ""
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
