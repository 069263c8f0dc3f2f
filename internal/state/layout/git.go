package layout

// Mirrors holds a bare copy of each remote repository, and its large files.
func (c Cache) Mirrors() string { return in(c, "git") }

// GitKey holds the key that tells this state directory's snapshots from imported ones.
func (h Home) GitKey() string { return in(h, "git.key") }

// GitState holds what was last seen of the workspace's checkouts.
func (w Workspace) GitState() string { return in(w, "git.json") }

// Broker is the scratch space of the git broker.
func (w Workspace) Broker() string { return in(w.Run(), "broker") }
