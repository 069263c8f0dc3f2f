package layout

// Removed holds the directories of the workspaces that can still be undeleted.
func (h Home) Removed() string { return in(h, "removed") }

func (h Home) RemovedWorkspace(id string) Workspace { return Workspace(in(h.Removed(), id)) }
