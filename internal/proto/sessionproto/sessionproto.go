// Package sessionproto is the framing that the client and the daemon's API agree on.
package sessionproto

import "sbx/pkg/api"

// StreamType, in a request's Accept header, asks for progress: the reply is
// then lines of JSON, of which the last has the result or the error.
const StreamType = "application/x-ndjson"

// A Line is one line of such a reply. A failure that is not streamed is a Line too.
type Line[T any] struct {
	Progress *api.Progress `json:"progress,omitempty"`
	Output   *api.Output   `json:"output,omitempty"`
	Result   *T            `json:"result,omitempty"`
	Error    *api.Error    `json:"error,omitempty"`
}

// RetryHeader is set when a daemon that is going away has refused a request
// without acting on it. The client starts the next daemon and asks again.
const RetryHeader = "Sbx-Retry"

// KeyHeader carries the key under which a creating call may be repeated, and
// ReplayHeader is set on the reply to a repeat.
const (
	KeyHeader    = "Idempotency-Key"
	ReplayHeader = "Idempotent-Replayed"
)

// TenantHeader names the tenant that the operator acts as.
const TenantHeader = "Sbx-Tenant"

// TenantMark is a parameter that goes with that header, and means nothing. A daemon that would
// ignore the header, and act on the operator's own workspaces, refuses the parameter.
const TenantMark = "as_tenant"

// MaxPage is the most that one reply lists.
const MaxPage = 10_000

// NoticeHeader carries, in the reply that opens a session, what the user must
// be told about the wake before it.
const NoticeHeader = "Sbx-Notice"

// QuietHeader is set by a client that will show its user no notices.
const QuietHeader = "Sbx-Quiet"

// Upgrade is the protocol that a connection changes to for a session.
const Upgrade = "sbx-session"
