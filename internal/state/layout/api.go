package layout

// API holds what guards the API over TCP.
func (h Home) API() string { return in(h, "api") }

func (h Home) Tokens() string { return in(h.API(), "tokens.json") }

// APICertificate and APIKey are the pair that sbx makes when it is given none.
func (h Home) APICertificate() string { return in(h.API(), "cert.pem") }
func (h Home) APIKey() string         { return in(h.API(), "key.pem") }

// Replies holds the results of the calls that had an idempotency key.
func (h Home) Replies() string { return in(h.API(), "replies") }

// Uploads holds the files that remote clients have sent for a call. Nothing in it outlives a daemon.
func (h Home) Uploads() string { return in(h, "uploads") }

// TokenUploads is the part of that which tokens have sent.
func (h Home) TokenUploads() string { return in(h.Uploads(), "tokens") }

// Remote holds, on a client, the ssh config and keys for another machine's workspaces.
func (h Home) Remote(id string) Home { return Home(in(h, "remotes", id)) }
