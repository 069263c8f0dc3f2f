package agentproto

// The payloads of the session requests of RFC 4254 that both sides use.
type (
	WindowChange struct{ Cols, Rows, Width, Height uint32 }
	Signal       struct{ Name string }
	ExitStatus   struct{ Code uint32 }
	ExitSignal   struct {
		Name       string
		CoreDumped bool
		Message    string
		Language   string
	}
)

// RequestUser, sent with a user's name ahead of any channel, has a connection's
// sessions and sockets belong to that user. It is refused if there is none.
const RequestUser = "user@sbx"

// DefaultLogin is the login name that stands for the user of the Hello.
const DefaultLogin = "sbx"

// The ciphers that the agent may offer, of which the supervisor takes any.
const (
	CipherAES    = "aes128-gcm@openssh.com"
	CipherChaCha = "chacha20-poly1305@openssh.com"
)

// KeyExchange is the cheapest one. The link never leaves the host, so nothing
// is gained by a post-quantum exchange.
const KeyExchange = "curve25519-sha256"
