package api

import "time"

// An AuditKind says what an [AuditEvent] tells of.
type AuditKind string

// What is done to a workspace from outside.
const (
	AuditCreated  AuditKind = "created"
	AuditBooted   AuditKind = "booted"
	AuditResumed  AuditKind = "resumed"
	AuditPaused   AuditKind = "paused"
	AuditStopped  AuditKind = "stopped"
	AuditCrashed  AuditKind = "crashed"
	AuditSnapshot AuditKind = "snapshot" // Target is the snapshot
	AuditForked   AuditKind = "forked"   // Target is the child
	AuditRestored AuditKind = "restored" // Target is the snapshot
	AuditResized  AuditKind = "resized"
	AuditRemoved  AuditKind = "removed"
	AuditPolicy   AuditKind = "policy"   // Detail is the new policy
	AuditExec     AuditKind = "exec"     // a command starts: Argv, User
	AuditExit     AuditKind = "exit"     // it ends: Argv, User, and ExitCode or else Detail
	AuditLogin    AuditKind = "login"    // User, Key, and Address for a remote client
	AuditTransfer AuditKind = "transfer" // Path, Bytes; Detail is the direction or the protocol
	AuditForward  AuditKind = "forward"  // Target is the port
	AuditPush     AuditKind = "push"     // Target is the remote, Detail the refs
)

// AuditUndeleted is the return of a removed workspace. Target is the ID that it was kept as.
const AuditUndeleted AuditKind = "undeleted"

// A workspace's moves to and from a store. Target is the address.
const (
	AuditOffloaded AuditKind = "offloaded"
	AuditRecalled  AuditKind = "recalled"
	AuditAdopted   AuditKind = "adopted" // Detail says how old the backup was
)

// What a guest does by itself.
const (
	AuditAllowed AuditKind = "allowed" // Protocol, Target, Address
	AuditDenied  AuditKind = "denied"  // the same; Detail is the reason
	AuditSecret  AuditKind = "secret"  // Secret was put into a request to Target
	AuditDropped AuditKind = "dropped" // Count events came too fast to be kept
)

// An AuditEvent is one line of a workspace's audit log. Its text may come from the guest.
type AuditEvent struct {
	Time time.Time `json:"time"`
	Kind AuditKind `json:"event"`
	User string    `json:"user,omitempty"`
	// Argv is empty for a login shell.
	Argv     []string `json:"argv,omitempty"`
	ExitCode *int     `json:"exit_code,omitempty"`
	// Key is the fingerprint of an SSH key.
	Key   string `json:"key,omitempty"`
	Path  string `json:"path,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`
	// Protocol is tcp, udp, dns or git.
	Protocol string `json:"protocol,omitempty"`
	Target   string `json:"target,omitempty"`
	Address  string `json:"address,omitempty"`
	// Secret is a secret's name.
	Secret string `json:"secret,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Count is how many like events the line stands for, if more than one.
	Count int `json:"count,omitempty"`
	// FormerName is what the workspace was called then, if the event came along at a rename.
	FormerName string `json:"former_name,omitempty"`
}
