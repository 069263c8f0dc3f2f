package api

import "time"

// A Listener is a TCP socket that listens in a workspace, as the guest describes it.
type Listener struct {
	Port    int    `json:"port"`
	Address string `json:"address"`
	PID     int    `json:"pid"`
	Process string `json:"process"`
}

// PortRequest names a port on a workspace's loopback.
type PortRequest struct {
	Port int `json:"port"`
}

// A Preview is the address of a workspace's web server: on the daemon's loopback, or for a token
// with a scope and through a router, on the API's own address.
type Preview struct {
	// URL holds the token. Whoever has it, and reaches that address, can use the server.
	URL string `json:"url"`
	// Token may be sent in an Sbx-Token header instead.
	Token string `json:"token"`
}

// A Key is an SSH public key that may log in over TCP.
type Key struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint"`
	PublicKey   string `json:"public_key"`
	// Workspaces is empty for a key that is granted all of them.
	Workspaces []string   `json:"workspaces"`
	ExpiresAt  *time.Time `json:"expires_at"`
	AddedAt    time.Time  `json:"added_at"`
}

// KeyRequest grants keys. It replaces what the same keys were granted before.
type KeyRequest struct {
	// PublicKeys has a key on each line, as an authorized_keys file does.
	PublicKeys string `json:"public_keys"`
	// Name is used instead of the keys' comments.
	Name       string   `json:"name,omitempty"`
	Workspaces []string `json:"workspaces,omitempty"`
	// LifetimeMS is how many milliseconds the grant lasts. 0 is no limit.
	LifetimeMS int64 `json:"lifetime_ms,omitempty"`
}

// SSHIdentity is what the owner's ssh needs to reach workspaces from another machine.
type SSHIdentity struct {
	// HostKey is as in a known_hosts file, and PrivateKey in OpenSSH's format.
	HostKey    string `json:"host_key"`
	PrivateKey string `json:"private_key"`
}

// An Upload is where a client's files are on the daemon's host.
type Upload struct {
	Path string `json:"path"`
}

// Gateway says how other machines reach workspaces by SSH.
type Gateway struct {
	// Address is empty unless the daemon listens on TCP.
	Address string `json:"address"`
	// HostKey is the fingerprint of the host key.
	HostKey string `json:"host_key"`
	// Problem says why it does not listen, although it was told to.
	Problem string `json:"problem,omitempty"`
}

// CopyRequest describes the workspace's side of a copy. The files travel as a
// tar archive, on the input or the output of a command.
type CopyRequest struct {
	// Upload is set for a copy into the workspace.
	Upload bool `json:"upload,omitempty"`
	// Path and Base are bytes because file names need not be UTF-8. Base names
	// an upload whose Path turns out to be a directory.
	Path []byte `json:"path"`
	Base []byte `json:"base,omitempty"`
	User string `json:"user,omitempty"`
	// Glob takes the Path of a download for a pattern. The archive is then of the directory
	// before its first wildcard, with nothing in it but the matches.
	Glob bool `json:"glob,omitempty"`
}

// A Forward is a port of the daemon's host that leads to a workspace's.
type Forward struct {
	Workspace string `json:"workspace"`
	// Address is where it listens, as HOST:PORT.
	Address   string `json:"address"`
	LocalPort int    `json:"local_port"`
	Port      int    `json:"port"`
	// Auto says that it lasts for as long as Port listens in the guest. While nothing
	// does, one Forward with no address and no ports shows that the guest is followed.
	Auto bool `json:"auto"`
	// Problem says why it does not listen. It is tried again each second.
	Problem string `json:"problem,omitempty"`
}

// A PortPair is a port of a workspace, and the local port that leads to it.
type PortPair struct {
	// LocalPort is 0 for any.
	LocalPort int `json:"local_port,omitempty"`
	Port      int `json:"port"`
}

// ForwardRequest begins forwards. Asking again for one that exists changes nothing.
type ForwardRequest struct {
	Ports []PortPair `json:"ports,omitempty"`
	// Auto also forwards whatever listens in the guest, from now on.
	Auto bool `json:"auto,omitempty"`
	// Bind is the IP address to listen on. Empty means both loopback addresses.
	Bind string `json:"bind,omitempty"`
}

// EndForwardsRequest names forwards of a workspace. An empty one names them all.
type EndForwardsRequest struct {
	// A pair with no LocalPort names the forwards to its Port, or else the one from it.
	Ports []PortPair `json:"ports,omitempty"`
	// Auto names the following of the guest, and all that it has found.
	Auto bool `json:"auto,omitempty"`
}
