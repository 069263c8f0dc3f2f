package agentproto

import (
	"encoding/json"
	"io/fs"
	"net/netip"
	"time"

	"sbx/pkg/api"
)

// ProgramServices, as the first argument of a Command, is the agent's keeper of
// Compose services. The second is a [ServiceCall].
const ProgramServices = "services@sbx"

// The operations, with what each prints.
const (
	ServicesList    = "list"    // an array of api.Service
	ServicesLogs    = "logs"    // the output of the one that is named
	ServicesStart   = "start"   // a line of ServiceNews for each thing that happens
	ServicesStop    = "stop"    // likewise
	ServicesRestart = "restart" // likewise
	ServicesCheck   = "check"   // likewise, of the trouble that there is now
)

// A ServiceCall is a request to [ProgramServices].
type ServiceCall struct {
	Op string `json:"op"`
	// Names is empty for all.
	Names  []string `json:"names,omitempty"`
	Follow bool     `json:"follow,omitempty"`
}

// Argv gives the arguments that make the call.
func (c ServiceCall) Argv() []string {
	text, _ := json.Marshal(c) // it has only plain fields
	return []string{ProgramServices, string(text)}
}

// ServiceNews is a step, or else trouble with a service and the last of its output.
type ServiceNews struct {
	Step    string   `json:"step,omitempty"`
	Trouble string   `json:"trouble,omitempty"`
	Output  []string `json:"output,omitempty"`
	// Fatal says that the call has failed.
	Fatal bool `json:"fatal,omitempty"`
}

// ComposeDir holds the services' roots, volumes and logs in a guest.
const ComposeDir = "/var/lib/sbx"

// A Service is all that the agent needs to run one of a Compose project.
type Service struct {
	Name  string `json:"name"`
	Image string `json:"image"`
	// Root is its directory in the guest. It is empty for the service that is the workspace itself.
	Root string `json:"root,omitempty"`

	// Argv may be empty for the workspace itself.
	Argv    []string `json:"argv,omitempty"`
	Env     []string `json:"env,omitempty"`
	User    string   `json:"user,omitempty"`
	Workdir string   `json:"workdir,omitempty"`
	// Init puts a process in front that passes signals on and collects orphans.
	Init bool `json:"init,omitempty"`
	// OpenStdin keeps its input open, and TTY makes that a terminal.
	OpenStdin bool           `json:"open_stdin,omitempty"`
	TTY       bool           `json:"tty,omitempty"`
	Mounts    []ServiceMount `json:"mounts,omitempty"`

	// Address is the same for services that share a network namespace. Without one, it has only loopback.
	Address  netip.Addr `json:"address,omitzero"`
	Hostname string     `json:"hostname,omitempty"`
	// Names are what the others know it by, and ExtraHosts further lines for its /etc/hosts.
	Names      []string          `json:"names,omitempty"`
	ExtraHosts []string          `json:"extra_hosts,omitempty"`
	Ports      []api.ServicePort `json:"ports,omitempty"`
	// Exposed are the TCP ports that it is said to listen on.
	Exposed []uint16 `json:"exposed,omitempty"`

	DependsOn   []Dependency `json:"depends_on,omitempty"`
	HealthCheck *HealthCheck `json:"health_check,omitempty"`
	// Restart is RestartAlways, RestartOnFailure or empty. MaxRestarts is 0 for no limit.
	Restart     string `json:"restart,omitempty"`
	MaxRestarts int    `json:"max_restarts,omitempty"`
	// StopSignal is a name or a number.
	StopSignal string        `json:"stop_signal,omitempty"`
	StopGrace  time.Duration `json:"stop_grace_ns"`
}

const (
	RestartAlways    = "always"
	RestartOnFailure = "on-failure"
)

// The kinds of mount.
const (
	MountBind   = "bind"   // Source, which is made a directory if it is missing
	MountVolume = "volume" // likewise
	MountSync   = "sync"   // Source, but for the directories that only the image has, and Keep
	MountFile   = "file"   // Data
	MountTmpfs  = "tmpfs"
)

// A ServiceMount puts something at Target in a service's root.
type ServiceMount struct {
	Kind   string `json:"kind"`
	Target string `json:"target"`
	// Source is a path in the workspace.
	Source   string `json:"source,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Keep are patterns for paths within Source.
	Keep []string    `json:"keep,omitempty"`
	Data []byte      `json:"data,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	UID  int         `json:"uid,omitempty"`
	GID  int         `json:"gid,omitempty"`
}

// The conditions of a dependency, in Compose's words.
const (
	ConditionStarted   = "service_started"
	ConditionHealthy   = "service_healthy"
	ConditionCompleted = "service_completed_successfully"
)

// A Dependency holds a service back until another meets a condition, or, if it is optional, never can.
type Dependency struct {
	Service   string `json:"service"`
	Condition string `json:"condition"`
	Optional  bool   `json:"optional,omitempty"`
}

// A HealthCheck has Docker's fields, with their defaults filled in.
type HealthCheck struct {
	Argv          []string      `json:"argv"`
	Interval      time.Duration `json:"interval_ns"`
	Timeout       time.Duration `json:"timeout_ns"`
	StartPeriod   time.Duration `json:"start_period_ns"`
	StartInterval time.Duration `json:"start_interval_ns"`
	Retries       int           `json:"retries"`
}
