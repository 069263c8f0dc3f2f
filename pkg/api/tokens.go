package api

import "time"

// A Token lets its bearer use the API over TCP.
type Token struct {
	Name      string     `json:"name"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at"`
	// Secret is given once, when the token is made.
	Secret string `json:"secret,omitempty"`
}

// TokenRequest describes a new token.
type TokenRequest struct {
	Name string `json:"name"`
	// LifetimeMS is how many milliseconds it lasts. 0 is no limit.
	LifetimeMS int64 `json:"lifetime_ms,omitempty"`
}
