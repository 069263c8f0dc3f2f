// Package api holds the requests and replies of the daemon's HTTP API. They
// are also what the CLI prints with --json.
package api

import "time"

// State is where a workspace is in its life.
type State string

const (
	Creating State = "creating"
	Running  State = "running"
	Paused   State = "paused"  // memory on disk, no process left
	Stopped  State = "stopped" // disk only
	Broken   State = "broken"  // its records cannot be read; it can still be removed
)

// A Workspace is a guest with a name.
type Workspace struct {
	Name      string `json:"name"`
	State     State  `json:"state"`
	Driver    string `json:"driver"`
	Isolation string `json:"isolation"`
	Template  string `json:"template"`
	Repo      string `json:"repo"`
	// Ref is what the create checked out. Branch is the first checkout's branch
	// as last seen, which is empty for a detached HEAD.
	Ref    string `json:"ref"`
	Branch string `json:"branch"`
	// ForwardPorts are the ports that its devcontainer.json asks to have forwarded.
	ForwardPorts []int `json:"forward_ports,omitempty"`
	// Tools are those that it was created with, each as NAME or NAME@VERSION.
	Tools []string `json:"tools,omitempty"`
	// ID stays through a rename, and no other workspace ever has it. It is empty if the record cannot be read.
	ID string `json:"id"`
	// Throwaway says that it is removed when its lease ends.
	Throwaway bool `json:"throwaway,omitempty"`
	// Services are the names of its Compose services.
	Services []string `json:"services,omitempty"`
	// Parent is the workspace that this one was forked from. It may be gone.
	Parent string `json:"parent"`
	// Snapshot is the snapshot that this one was created from. It may be gone.
	Snapshot    string            `json:"snapshot"`
	Labels      map[string]string `json:"labels"`
	CPUs        int               `json:"cpus"`
	MemoryBytes int64             `json:"memory_bytes"`
	DiskBytes   int64             `json:"disk_bytes"`
	Volumes     []Mount           `json:"volumes"`
	// NextSize is what it gets at its next boot, if that differs.
	NextSize *Size `json:"next_size,omitempty"`
	// Egress is the mode of its network policy.
	Egress EgressMode `json:"egress"`
	// User and Workdir are who commands run as, and where. An empty Workdir is the user's home.
	User        string     `json:"user"`
	Workdir     string     `json:"workdir"`
	CreatedAt   time.Time  `json:"created_at"`
	IdlePauseAt *time.Time `json:"idle_pause_at"`
	ExpiresAt   *time.Time `json:"expires_at"`
	OnExpire    string     `json:"on_expire"`
	// IdleMS is the idle limit, or 0 for off. IdlePauseAt is the earliest that it can run out.
	IdleMS int64 `json:"idle_ms"`
	// CheckpointEveryMS is the time between checkpoints, or 0 for none.
	CheckpointEveryMS int64 `json:"checkpoint_every_ms"`
	// Held says that only a start wakes it. ExpiredAt is set if its expiry is why.
	Held      bool       `json:"held"`
	ExpiredAt *time.Time `json:"expired_at"`
	// Activity is null unless it is running.
	Activity *Activity `json:"activity"`
	// Git is the last known state of its checkouts. Push is its rule for pushes, or "" if it has no access.
	Git  []GitState `json:"git"`
	Push string     `json:"push"`
	// Offloaded is the address in S3 of its disk and memory, or empty while the host has them.
	Offloaded string `json:"offloaded"`
	// OffloadAfterMS is how long it sleeps before it is offloaded, or 0 for ever.
	OffloadAfterMS int64 `json:"offload_after_ms"`
	// Backup is null if it has had none.
	Backup *Backup `json:"backup"`
	// Node is the machine that has it, in a cluster.
	Node string `json:"node,omitempty"`
	// Problem says why a workspace is broken, or that it stopped by a crash.
	Problem string `json:"problem,omitempty"`
}

// CreateRequest describes a new workspace. Every field may be left out.
type CreateRequest struct {
	Containment
	Timers
	Name string `json:"name,omitempty"`
	// Lease makes it a throwaway, which is removed when nobody holds that lease.
	Lease string `json:"lease,omitempty"`
	// Repo is a URL, or an absolute path on the daemon's host.
	Repo     string `json:"repo,omitempty"`
	Ref      string `json:"ref,omitempty"`
	Template string `json:"template,omitempty"`
	// Image is a reference to a registry, or the absolute path of an OCI layout or archive on the daemon's host.
	Image string `json:"image,omitempty"`
	// Git has further repositories, and how all are fetched and pushed.
	Git GitOptions `json:"git,omitzero"`
	// From names a snapshot to start from, which settles the template, the repository, the driver and the sizes.
	From string `json:"from,omitempty"`
	// FilesOnly boots From's disk without its processes, start commands, network, secrets and git access, so that its files can be read.
	FilesOnly bool   `json:"files_only,omitempty"`
	Driver    string `json:"driver,omitempty"`
	// Isolation is "any", "gvisor", or "vm", which refuses a driver that is not a
	// virtual machine. "microvm" and "emulated-microvm" mean "vm".
	Isolation   string            `json:"isolation,omitempty"`
	CPUs        int               `json:"cpus,omitempty"`
	MemoryBytes int64             `json:"memory_bytes,omitempty"`
	DiskBytes   int64             `json:"disk_bytes,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Volumes     []Mount           `json:"volumes,omitempty"`
	// OwnPolicy leaves out From's egress policy and secrets, which the request's are otherwise laid over.
	OwnPolicy bool `json:"own_policy,omitempty"`
	// Rescue names a workspace that need not be able to start. The new one has a copy of its files in /rescue.
	// It may also be snapshot:NAME or volume:NAME, and /volume-N after a workspace or a snapshot names one of its volumes.
	Rescue string `json:"rescue,omitempty"`
	// Compose has services run in it, each in a root of its own.
	Compose Compose `json:"compose,omitzero"`

	Setup
}

// ForkRequest names the children of a fork.
type ForkRequest struct {
	// Name is the child's name, or with Count the stem of NAME-1 to NAME-N.
	// Without it, the children take the parent's name and the first free numbers.
	Name  string `json:"name,omitempty"`
	Count int    `json:"count,omitempty"`
	// FirstNumber is where the children's numbers begin, if not at 1.
	FirstNumber int `json:"first_number,omitempty"`
	// Branch puts each child on a new branch, BranchPrefix and its name. A prefix implies it.
	Branch       bool   `json:"branch,omitempty"`
	BranchPrefix string `json:"branch_prefix,omitempty"`
	// Paused leaves the children asleep, so that they take no memory until they are used.
	Paused bool `json:"paused,omitempty"`
	// Timers replace those that the children would inherit.
	Timers
}

// RemoveRequest says how to remove a workspace. It goes in the query.
type RemoveRequest struct {
	// Force removes it even if that may lose work that sbx cannot vouch for,
	// and frees its space at once, so that it cannot be undeleted.
	Force bool `json:"force,omitempty"`
}

// A Snapshot is an immutable copy of a workspace at one instant.
type Snapshot struct {
	Name string `json:"name"`
	// Workspace is what it was taken of. It may be gone.
	Workspace string `json:"workspace"`
	// Labels are those that its workspace had.
	Labels map[string]string `json:"labels"`
	// Memory says that it holds running processes, and not only a disk.
	Memory      bool      `json:"memory"`
	Driver      string    `json:"driver"`
	Template    string    `json:"template"`
	Repo        string    `json:"repo"`
	Ref         string    `json:"ref"`
	CPUs        int       `json:"cpus"`
	MemoryBytes int64     `json:"memory_bytes"`
	DiskBytes   int64     `json:"disk_bytes"`
	CreatedAt   time.Time `json:"created_at"`
	// Branch and Commit are the first checkout's HEAD when the snapshot was taken,
	// if that is known. Ref is what its workspace's create checked out.
	Branch string `json:"branch"`
	Commit string `json:"commit"`
	// ExpiresAt is when it is removed. Only one that an expiry kept has that.
	ExpiresAt *time.Time `json:"expires_at"`
	// Checkpoint says that its workspace's timer took it. It is thinned out in time, and goes with that workspace.
	Checkpoint bool `json:"checkpoint"`
	// Problem says why it cannot be used.
	Problem string `json:"problem,omitempty"`
}

// SnapshotRequest names a new snapshot. An empty name is made from the workspace's and the time.
type SnapshotRequest struct {
	Name string `json:"name,omitempty"`
	// DiskOnly leaves the processes out.
	DiskOnly bool `json:"disk_only,omitempty"`
	// OverQuota takes it even if the quota has no room, as for work that would be lost otherwise. No token may set it.
	OverQuota bool `json:"over_quota,omitempty"`
}

// RestoreRequest names the snapshot that a workspace is to go back to.
type RestoreRequest struct {
	Snapshot string `json:"snapshot"`
}

// Restored is the result of a restore.
type Restored struct {
	Workspace Workspace `json:"workspace"`
	// Kept is the new snapshot of the state that was replaced.
	Kept Snapshot `json:"kept"`
}

// Usage says what takes up the host's disk.
type Usage struct {
	Items []UsageItem `json:"items"`
	// StateBytes is the whole state directory, with each shared file counted once.
	StateBytes int64 `json:"state_bytes"`
	// CacheBytes is what the cache holds besides.
	CacheBytes int64 `json:"cache_bytes"`
	FreeBytes  int64 `json:"free_bytes"`
}

// UsageItem is the disk space of one workspace, removed workspace, snapshot, volume, base or set-up.
type UsageItem struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// OwnBytes is what removing it would free.
	OwnBytes int64 `json:"own_bytes"`
	// SharedBytes is what it needs that something else needs too.
	SharedBytes int64 `json:"shared_bytes"`
}

// Pruned is the result of a prune.
type Pruned struct {
	FreedBytes int64 `json:"freed_bytes"`
}

// Daemon describes the daemon of a state directory.
type Daemon struct {
	Version   string    `json:"version"`
	PID       int       `json:"pid"`
	Home      string    `json:"home"`
	Cache     string    `json:"cache"`
	StartedAt time.Time `json:"started_at"`
	// API is its URL over TCP, if it listens there, and APICertificate the file of the certificate that it shows.
	API            string `json:"api,omitempty"`
	APICertificate string `json:"api_certificate,omitempty"`
	// E2B is the URL of the E2B API, if it serves that.
	E2B string `json:"e2b,omitempty"`
	// Problem says which of its settings it could not follow.
	Problem string `json:"problem,omitempty"`
}

// Progress is news of an operation that is under way: a step, or a notice.
type Progress struct {
	// Step names what is going on. It replaces the step before.
	Step string `json:"step,omitempty"`
	// Done and Total measure the step. Total is 0 when it is not known.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Bytes says that Done and Total count bytes.
	Bytes bool `json:"bytes,omitempty"`
	// Notice is something the user must be told although the operation goes on.
	Notice string `json:"notice,omitempty"`
	// Output is whole lines that a command of the step has printed. It is untrusted.
	Output string `json:"output,omitempty"`
	// Log is the file on the daemon's host that gets the step's output, if there is one.
	Log string `json:"log,omitempty"`
}

// An Error is why a request failed.
type Error struct {
	// Code is one of invalid, not_found, exists, conflict, unavailable,
	// no_room, unauthorized, forbidden, timeout, canceled and internal.
	Code    string `json:"code"`
	Message string `json:"message"`
	// Hint is the next step, for a person.
	Hint string `json:"hint,omitempty"`
}

func (e *Error) Error() string { return e.Message }
