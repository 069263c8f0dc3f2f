package api

import "time"

// A Token lets its bearer use the API over TCP.
type Token struct {
	Name      string     `json:"name"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
	// Secret is given once, when the token is made.
	Secret string `json:"secret,omitempty"`
	Scope
}

// A Scope narrows what a token may do. With none, it may do anything to the operator's workspaces.
type Scope struct {
	// Tenant is empty for the operator.
	Tenant   string `json:"tenant,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Workspace holds it to the workspace of that name.
	Workspace string `json:"workspace,omitempty"`
	// Label, as KEY=VALUE, holds it to the workspaces with that label.
	Label string `json:"label,omitempty"`
}

// TokenRequest describes a new token.
type TokenRequest struct {
	Name string `json:"name"`
	// LifetimeMS is how many milliseconds it lasts. 0 is no limit.
	LifetimeMS int64 `json:"lifetime_ms,omitempty"`
	Scope
}
