package layout

// E2B is the directory with what the E2B API knows beyond the workspaces themselves.
type E2B string

func (h Home) E2B() E2B { return E2B(in(h, "e2b")) }

// Listener says where the API was last served, and whether it is to be again.
func (e E2B) Listener() string { return in(e, "listener.json") }

// Seed is what keys, tokens and signatures are derived from.
func (e E2B) Seed() string { return in(e, "seed.json") }
func (e E2B) Keys() string { return in(e, "keys.json") }

// Places says which nodes of a cluster have each template and volume.
func (e E2B) Places() string { return in(e, "places.json") }

// Certificate and Key are the pair that sbx makes when it is given none.
func (e E2B) Certificate() string { return in(e, "cert.pem") }
func (e E2B) Key() string         { return in(e, "key.pem") }

// Sandboxes, Templates and Secrets hold a record for each.
func (e E2B) Sandboxes() string { return in(e, "sandboxes") }
func (e E2B) Templates() string { return in(e, "templates") }
func (e E2B) Secrets() string   { return in(e, "secrets") }
func (e E2B) Volumes() string   { return in(e, "volumes") }

// Logs has the log of each finished build, and Uploads the archives that builds copy from.
func (e E2B) Logs() string    { return in(e, "logs") }
func (e E2B) Uploads() string { return in(e, "uploads") }

// Contexts has those archives unpacked, while a build runs.
func (e E2B) Contexts() string { return in(e, "contexts") }
