package layout

// Audits holds the audit logs. They are apart from the workspaces, which they outlive.
func (h Home) Audits() string { return in(h, "audit") }

func (h Home) Audit(workspace string) Audit { return Audit(in(h.Audits(), workspace)) }

// Audit is the directory of one workspace's audit log.
type Audit string

// HostEvents is what was done to the workspace, and GuestEvents what it did of
// one kind. They are rotated apart, so a flood pushes nothing else out of the log.
func (a Audit) HostEvents() string             { return in(a, "host.jsonl") }
func (a Audit) GuestEvents(kind string) string { return in(a, kind+".jsonl") }

// Keep says how long the log of a removed workspace stays, if not as long as usual.
func (a Audit) Keep() string { return in(a, "keep.json") }

// Secrets holds the values of `sbx secret set`, by name.
func (h Home) Secrets() string { return in(h, "secrets", "stored") }

// HeldSecrets holds the values that came with a request, under random names.
// Workspaces and snapshots hold only those names.
func (h Home) HeldSecrets() string { return in(h, "secrets", "held") }

// Authority is the certificate authority that guests trust for the hosts of their secrets.
func (h Home) Authority() string { return in(h, "secrets", "authority.json") }

// NextRecord is a record that the supervisor is to publish as it changes the policy.
func (w Workspace) NextRecord() string { return in(w, "workspace.next.json") }
