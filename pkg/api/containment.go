package api

import "time"

// Containment is what holds a workspace's untrusted code in, beyond the size of
// its machine. Forks inherit it, and so do workspaces made from a snapshot.
type Containment struct {
	Egress  Egress   `json:"egress,omitzero"`
	Secrets []Secret `json:"secrets,omitempty"`
	// AuditKeepMS is how many milliseconds the audit log outlives the workspace. 0 means 30 days.
	AuditKeepMS int64 `json:"audit_keep_ms,omitempty"`
}

// An EgressMode says what a workspace may reach before any rule applies. No mode
// opens the host itself, link-local and metadata addresses, or another workspace.
type EgressMode string

const (
	EgressOpen   EgressMode = "open"   // what the host can reach
	EgressPublic EgressMode = "public" // no private ranges either
	EgressAllow  EgressMode = "allow"  // only what Allow names
	EgressNone   EgressMode = "none"
)

// Egress is a workspace's network policy. An entry is a name, *.NAME, an address
// or a CIDR, with an optional :PORT.
type Egress struct {
	// Mode may be left out: it is then allow if Allow has entries, and otherwise open.
	Mode EgressMode `json:"mode,omitempty"`
	// Allow counts only in the mode allow.
	Allow []string `json:"allow,omitempty"`
	// Deny wins over everything.
	Deny []string `json:"deny,omitempty"`
	// HostPorts are TCP ports of the host's loopback, open as host.sbx.internal in every mode.
	HostPorts []uint16 `json:"host_ports,omitempty"`
	// BandwidthBytes is bytes a second, each way. 0 is no limit.
	BandwidthBytes int64 `json:"bandwidth_bytes,omitempty"`
	// MaxConnections counts open TCP connections. 0 means 1024.
	MaxConnections int `json:"max_connections,omitempty"`
}

// A Secret is a value that the host puts into a workspace's HTTPS requests to
// some hosts. The guest's variable of that name holds a placeholder.
type Secret struct {
	Name string `json:"name"`
	// Hosts are names, *.NAME or addresses, with an optional :PORT in place of 443.
	Hosts []string `json:"hosts"`
	// Header, if set, is a header that the host sets to the value in every request to Hosts.
	// The value may hold the placeholders of the secrets that come after it.
	Header string `json:"header,omitempty"`
	// Value is for requests alone. Without it, the stored secret of that name is read at each use.
	Value string `json:"value,omitempty"`
	// Ref says where the host has put a Value. It means nothing in a request.
	Ref string `json:"ref,omitempty"`
}

// An EgressChange is applied whole or not at all. Removals come first.
type EgressChange struct {
	// Egress has the entries to add, and the settings to replace. Any Allow implies the mode allow.
	Egress
	// Remove takes entries off both lists. host.sbx.internal:PORT closes a host port.
	Remove []string `json:"remove,omitempty"`
	// LiftBandwidth ends the limit on bandwidth.
	LiftBandwidth bool `json:"lift_bandwidth,omitempty"`
	// Secrets replace those of the same names.
	Secrets       []Secret `json:"secrets,omitempty"`
	RemoveSecrets []string `json:"remove_secrets,omitempty"`
}

// An EgressReport is a workspace's policy, and what came of it.
type EgressReport struct {
	Egress
	Secrets []Secret `json:"secrets"`
	// Denials are the latest, one for each destination, oldest first.
	Denials []AuditEvent `json:"denials"`
	// Proposal is an allowlist that covers what the workspace has been let through to.
	Proposal []string `json:"proposal"`
	// Ceiling is that of its tenant. The workspace reaches only what both allow.
	Ceiling *Egress `json:"ceiling,omitempty"`
}

// A StoredSecret describes a value that the host keeps for any workspace that is granted it.
type StoredSecret struct {
	Name  string    `json:"name"`
	SetAt time.Time `json:"set_at"`
}

// A SecretValue is a request to store a secret.
type SecretValue struct {
	Value string `json:"value"`
}
