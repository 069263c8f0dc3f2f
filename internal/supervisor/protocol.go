// Package supervisor is the process that owns one running workspace: its
// runtime, its network, and the sessions into it. It outlives the daemon that
// launched it. This package also has the daemon's side of their protocol.
//
// A supervisor may be older than the daemon, so the protocol only gains
// operations and fields. Each connection carries one request, in JSON.
package supervisor

import (
	"encoding/json"
	"errors"
	"io"
	"net"

	"sbx/internal/layout"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/pkg/api"
	"sbx/pkg/driver"
)

// Role is the first argument of a supervisor process.
const Role = "__supervisor"

// The descriptors that a supervisor inherits.
const (
	lockFD   = 3
	launchFD = 4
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
	// Spare has it wait, once the guest runs, for another Config. See [Spare].
	Spare bool
	// Authorities is the host's private certificate authorities, as PEM. The launch sets it.
	Authorities []byte

	Git GitConfig
}

const (
	opReady    = "ready"
	opSnapshot = "snapshot"
	opPause    = "pause"
	opStop     = "stop"
	opUnpack   = "unpack"
	opExec     = "exec"
)

type request struct {
	Hooks *hookRequest `json:"hooks,omitempty"`

	Op   string           `json:"op"`
	Dir  string           `json:"dir,omitempty"`
	Exec *api.ExecRequest `json:"exec,omitempty"`

	Access access `json:"access,omitzero"`

	Contain *Containment `json:"contain,omitempty"`

	Git gitRequest `json:"git,omitzero"`
	// Caller is the environment of the command that caused the request.
	Caller []string `json:"caller,omitempty"`
}

// A reply with no field set is sent as soon as a request is read. It tells a
// supervisor that is busy from one that is stuck.
type reply struct {
	Notice string         `json:"notice,omitempty"`
	Done   bool           `json:"done,omitempty"`
	Error  *problem.Error `json:"error,omitempty"`

	Progress *progress.Event `json:"progress,omitempty"`
}

// ErrGone means that the workspace is not running, or stopped running before
// the request was carried out.
var ErrGone = errors.New("the workspace is not running")

// A channel is one connection. Its peers take turns, so the decoder never
// reads ahead into the raw bytes that follow some requests.
type channel struct {
	*net.UnixConn
	decoder *json.Decoder
}

func newChannel(conn *net.UnixConn) *channel {
	return &channel{conn, json.NewDecoder(io.LimitReader(conn, 16<<20))}
}

func (c *channel) send(v any) error {
	// With no line end after it, all of a value is consumed when it is decoded.
	data, err := json.Marshal(v)
	if err == nil {
		_, err = c.Write(data)
	}
	return err
}

// finish sends the last reply. A daemon that has gone does not need it.
func (c *channel) finish(err error) {
	last := reply{Done: true}
	if err != nil {
		last.Error = problem.From(err)
	}
	_ = c.send(last)
}
