// Package agentproto is what the guest agent and the supervisor share.
//
// The transport is SSH. Beside the standard channels, the agent serves the
// channel types named here. The request travels in the message that opens the
// channel, so that a call costs one round trip. A refusal carries a
// problem.Error as JSON, and an answer is the channel's data.
//
// A paused guest holds an older agent, so messages only ever gain fields, and
// both sides ignore the fields that they do not know.
package agentproto

import (
	"io/fs"
	"net/netip"
	"time"
)

// Version rises when the agent learns something that a supervisor must be
// able to tell it has.
const Version = 1

// Channel types, with their request and answer.
const (
	CallHello    = "hello@sbx"    // Greeting, Acknowledgement
	CallCerts    = "certs@sbx"    // PEM as []byte, warnings as []string
	CallClock    = "clock@sbx"    // Unix nanoseconds
	CallSync     = "sync@sbx"     // nothing
	CallShutdown = "shutdown@sbx" // nothing
	CallStats    = "stats@sbx"    // nothing, Stats
	CallPart     = "part@sbx"     // see Envelope

	// ChannelExec takes a Command and then behaves as a started SSH session.
	ChannelExec = "exec@sbx"
	// ChannelUnpack takes a directory as []byte, reads a tar archive, and
	// answers with a problem.Error or null.
	ChannelUnpack = "unpack@sbx"
)

const (
	// MaxPart is the most that one Envelope holds, well inside an SSH packet.
	MaxPart = 128 << 10
	// MaxRequest bounds a whole request. Linux allows a command 2 MiB.
	MaxRequest = 8 << 20
	// MaxAnswer bounds what the supervisor reads of an answer.
	MaxAnswer = 1 << 20
)

// An Envelope, in SSH's encoding, opens each channel of ours. The front of a
// long request goes ahead in CallPart calls that share its nonzero ID.
type Envelope struct {
	ID   uint32
	JSON []byte `ssh:"rest"`
}

// Hello brings a guest up to date after a boot, a resume or a fork.
type Hello struct {
	Hostname  string `json:"hostname,omitempty"`   // empty leaves it as it is
	MachineID string `json:"machine_id,omitempty"` // likewise
	// User is NAME or UID, with an optional :GROUP or :GID. Empty means root.
	User    string   `json:"user,omitempty"`
	Workdir string   `json:"workdir,omitempty"` // empty means the user's home
	Env     []string `json:"-"`                 // NAME=VALUE; see Greeting
	Files   []File   `json:"files,omitempty"`
	CACerts []byte   `json:"-"`                // PEM; see Greeting
	Mounts  []Mount  `json:"mounts,omitempty"` // one for each volume of the machine
	// Services wait for a [ServicesStart]. NetworkEnv is the part of Env that they get too.
	Services   []Service `json:"services,omitempty"`
	NetworkEnv []string  `json:"network_env,omitempty"`
}

// A Mount puts a volume, or one directory of it, at a path.
type Mount struct {
	Path   string `json:"path"`
	Subdir string `json:"subdir,omitempty"`
}

// A File is written as root, unless it already has this content.
type File struct {
	Path string      `json:"path"`
	Data []byte      `json:"data"`
	Mode fs.FileMode `json:"mode,omitempty"` // zero means 0644
}

// Welcome answers a Hello.
type Welcome struct {
	Version  int      `json:"version"`
	Warnings []string `json:"warnings,omitempty"`
}

// Greeting is a Hello as it is sent. Certificates are long and seldom change,
// so only their digest comes along.
type Greeting struct {
	Hello
	Version     int        `json:"version"`
	Time        int64      `json:"time"` // Unix nanoseconds
	Entropy     []byte     `json:"entropy"`
	RawEnv      RawStrings `json:"env,omitempty"`
	CertsDigest string     `json:"certs_digest,omitempty"`
}

// Acknowledgement is a Welcome as it is sent.
type Acknowledgement struct {
	Welcome
	WantCerts bool `json:"want_certs,omitempty"`
}

// Stats is what a guest says of itself.
type Stats struct {
	// CPU is the time used since boot by all processes but the agent, those
	// that have exited included.
	CPU         time.Duration `json:"cpu_ns"`
	MemoryBytes int64         `json:"memory_bytes"` // in use, without the page cache
	Ports       []Port        `json:"ports,omitempty"`
}

// A Port is a listening TCP socket.
type Port struct {
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"port"`
	PID     int        `json:"pid,omitempty"`
	Process string     `json:"process,omitempty"`
}
