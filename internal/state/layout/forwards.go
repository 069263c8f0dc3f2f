package layout

// Forwards holds the ports that the daemon forwards to the workspace. It exists only while there are any.
func (w Workspace) Forwards() string { return in(w, "forwards.json") }

// Forwarding exists from a daemon's first forward until it is stopped, so finding it with no daemon means a crash.
func (h Home) Forwarding() string { return in(h, "forwarding") }
