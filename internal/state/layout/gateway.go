package layout

// SSH holds the gateway's keys, and the files that the user's ssh reads.
func (h Home) SSH() string { return in(h, "ssh") }

func (h Home) SSHHostKey() string    { return in(h.SSH(), "host_key") }
func (h Home) SSHClientKey() string  { return in(h.SSH(), "id_ed25519") }
func (h Home) SSHKnownHosts() string { return in(h.SSH(), "known_hosts") }
func (h Home) SSHConfig() string     { return in(h.SSH(), "config") }

// SSHToken holds, on a client, the token with which ssh reaches a server's API.
func (h Home) SSHToken() string { return in(h.SSH(), "token") }

// SSHGrants lists the keys that may log in over TCP.
func (h Home) SSHGrants() string { return in(h.SSH(), "grants.json") }

// Preview holds the preview proxy's port, and the secret behind its tokens.
func (h Home) Preview() string { return in(h, "preview.json") }
