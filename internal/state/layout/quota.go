package layout

// Quota is the most that the state directory may have. Without it there is no limit.
func (h Home) Quota() string { return in(h, "quota.json") }

// ShareSocket is where a cluster's node listens for a daemon whose quota holds across nodes.
func (h Home) ShareSocket() string { return in(h, "share.sock") }

// Meter holds the account of what has been used.
func (h Home) Meter() Meter { return Meter(in(h, "meter")) }

// Meter is the directory of an account.
type Meter string

// Logs has a file for each process that reports use, until Book has taken it in.
func (m Meter) Logs() string { return in(m, "logs") }
func (m Meter) Book() string { return in(m, "book.json") }

// Lock is held by whoever writes Book.
func (m Meter) Lock() string { return in(m, "book.lock") }
