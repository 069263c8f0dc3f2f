// Package supervisorapi is the protocol between the daemon and a supervisor,
// and the daemon's side of it. Every call here goes to another process.
//
// A supervisor may be older than the daemon, so the protocol only gains
// operations and fields. Each connection carries one request, in JSON.
package supervisorapi

import (
	"errors"
	"io"
	"time"

	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/audit"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/internal/state/meter"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/sshgw"
)

// Role is the first argument of a supervisor process.
const Role = "__supervisor"

// The descriptors that a supervisor inherits.
const (
	LockFD   = 3
	LaunchFD = 4
)

// Config is what a supervisor is launched with.
type Config struct {
	Containment
	Home  layout.Home
	Cache layout.Cache
	Dir   layout.Workspace
	// Runtime is what the machine's driver found on this host just now.
	Runtime driver.Runtime

	Name      string
	MachineID string
	Env       []string
	// Fresh says that the guest is not yet anyone's work. It is given up if its
	// agent does not answer, since it could not be given its own identity.
	Fresh bool
	// CapturedAfter is when a fork began. Memory that was saved since has just been read, and is not checked again.
	CapturedAfter time.Time
	// Spare has it wait, once the guest is restored, for another Config. See [Spare].
	Spare bool
	// Frozen has a spare wait before its guest runs.
	Frozen bool
	// Meter is whom the guest's use is put down to. It is nil for one that runs for sbx's own ends.
	Meter *meter.Subject
	// Authorities is the host's private certificate authorities, as PEM. The launch sets it.
	Authorities []byte

	Git GitConfig
}

// Containment is what a supervisor holds its guest to. The zero value suits a
// guest in which no user's code runs.
type Containment struct {
	// Audit is where any code in the supervisor records events.
	Audit  audit.Log
	Egress api.Egress
	// Secrets hold no values. Those are read from the state directory at each use.
	Secrets []api.Secret
}

// GitConfig is what the broker works with. The login reaches no disk.
type GitConfig struct {
	Access gitsync.Access
	Login  gitsync.Login
}

// The operations. The supervisor's serve.go has a case for each.
const (
	OpReady    = "ready"    // wait for the operation in progress
	OpSnapshot = "snapshot" // capture the machine into Dir
	OpPause    = "pause"    // save the memory and exit
	OpStop     = "stop"     // shut the guest down and exit
	OpUnpack   = "unpack"   // extract the archive that follows into the guest's Dir
	OpContain  = "contain"  // change the egress policy and the secrets
	OpSet      = "set"      // change the variables and the start commands
	OpGit      = "git"      // fetch, branch, or refresh the last known git state
	OpHooks    = "hooks"    // run set-up or start commands
	OpServices = "services" // start, stop or restart Compose services
	OpTimers   = "timers"   // read the timers again
	OpWatch    = "watch"    // measure the guest often, for a while
	OpPorts    = "ports"    // list the guest's listening sockets
	OpHealth   = "health"   // fail if the runtime hangs
	OpWeigh    = "weigh"    // say how much memory the runtime has
	OpCeiling  = "ceiling"  // read the egress ceiling again
	OpLabels   = "labels"   // read the labels again, for the meter

	OpSync        = "sync"         // have the guest flush its writes, whatever else is going on
	OpDiskVersion = "disk-version" // sync the guest, and name the contents of its disk

	// These are sessions: the client's socket follows the reply.
	OpExec = "exec"
	OpSSH  = "ssh"
	OpDial = "dial"
	// OpForward is OpDial for a TCP socket, to which nothing but the guest's bytes is written.
	OpForward = "forward"
)

// A Request is one operation, with the fields that it uses.
type Request struct {
	Op   string           `json:"op"`
	Dir  string           `json:"dir,omitempty"`
	Exec *api.ExecRequest `json:"exec,omitempty"`

	// DiskOnly lets a snapshot leave the memory out.
	DiskOnly bool `json:"disk_only,omitempty"`
	// RenamedTo is for the sessions that the pause of a rename ends.
	RenamedTo string `json:"renamed_to,omitempty"`

	Hooks    *HookRequest            `json:"hooks,omitempty"`
	Services *agentproto.ServiceCall `json:"services,omitempty"`
	Access   Access                  `json:"access,omitzero"`
	Contain  *Containment            `json:"contain,omitempty"`
	Set      *Settings               `json:"set,omitempty"`
	Git      GitRequest              `json:"git,omitzero"`
	// Caller is the environment of the command that caused the request.
	Caller []string `json:"caller,omitempty"`
	// Archive writes the raw bytes that follow the request.
	Archive func(io.Writer) error `json:"-"`
	// Weight and DiskVersion take the value that follows the reply.
	Weight      *Weight `json:"-"`
	DiskVersion *string `json:"-"`
}

// Settings replace what a supervisor was launched with, and has read from its machine's record.
type Settings struct {
	Env     []string        `json:"env,omitempty"`
	OnStart []hook.Sequence `json:"on_start,omitempty"`
}

// Weight is the memory of a running guest.
type Weight struct {
	// Own is what its runtime has for itself.
	Own int64 `json:"own"`
	// Saved is how much of Own its last saved memory accounts for, and Mapped what a restore of that would map.
	Saved  int64 `json:"saved"`
	Mapped int64 `json:"mapped"`
	// Layered says that the driver mostly shares the mapped image, and saves only what has changed.
	Layered bool `json:"layered,omitempty"`
	// Limit is the guest's size.
	Limit int64 `json:"limit"`
}

// ToSave gives the disk that saving the memory takes. It takes at least what the guest has grown by, and
// at least the mapped image if that is sure to be copied. How much more is known only afterwards.
func (w Weight) ToSave(reflinks bool) (least, most int64) {
	if reflinks {
		w.Mapped = 0
	}
	// A page that the guest has rewritten is in both, so they do not add up.
	if least = max(w.Own-w.Saved, 0); !w.Layered {
		least = max(least, w.Mapped)
	}
	return min(least, w.Limit), min(w.Own+w.Mapped, w.Limit)
}

// A GitRequest with no field set asks for the present state.
type GitRequest struct {
	Fetch  string `json:"fetch,omitempty"`
	Branch string `json:"branch,omitempty"`
	// IfMoved lets the last known state stand if the first checkout's HEAD is as it says.
	IfMoved bool `json:"if_moved,omitempty"`
	// FindWork asks for a search, whose lines follow the reply and go to Found.
	FindWork bool      `json:"find_work,omitempty"`
	Found    *[]string `json:"-"`
}

// A HookRequest has one of its fields set.
type HookRequest struct {
	SetUp   *hook.Sequence  `json:"set_up,omitempty"`
	OnStart []hook.Sequence `json:"on_start,omitempty"`
	// Now are run as after a boot, and not stored.
	Now []hook.Sequence `json:"now,omitempty"`
}

// Access holds the arguments of the gateway's operations.
type Access struct {
	Port   uint16       `json:"port,omitempty"`
	Remote sshgw.Remote `json:"remote,omitzero"`
}

// A Reply with no field set is sent as soon as a request is read. It tells a
// supervisor that is busy from one that is stuck.
type Reply struct {
	Notice string         `json:"notice,omitempty"`
	Done   bool           `json:"done,omitempty"`
	Error  *problem.Error `json:"error,omitempty"`
	// Stuck says that the error is an [ErrStuck].
	Stuck bool `json:"stuck,omitempty"`

	Progress *progress.Event `json:"progress,omitempty"`
}

// ErrGone means that the workspace is not running, or stopped running before
// the request was carried out.
var ErrGone = errors.New("the workspace is not running")
