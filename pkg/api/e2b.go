package api

// E2BRequest asks for the E2B API to be served, and for a key to it.
type E2BRequest struct {
	// Key names the key, which is made unless it exists. Empty means "default".
	Key string `json:"key,omitempty"`
	// LifetimeMS is how many milliseconds a new key lasts. 0 is no limit.
	LifetimeMS int64 `json:"lifetime_ms,omitempty"`
}

// E2BAccess is what an E2B SDK needs to use this daemon.
type E2BAccess struct {
	// Env has the variables that the SDKs read, the key among them.
	Env map[string]string `json:"env"`
	// Certificate is the file, on the daemon's host, of the certificate that it shows.
	Certificate string `json:"certificate"`
}
