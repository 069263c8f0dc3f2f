package layout

// LayerIndex remembers the layers of each file that has been to a store or has come from one. It is safe to delete.
func (h Home) LayerIndex() string { return in(h, "store", "index") }

// Partial holds the files that are being fetched from a store. It outlives a daemon, so that a fetch can go on.
func (h Home) Partial() string { return in(h, "store", "partial") }

// Unwanted has a record for each offload that is to be deleted from its store, unless a workspace needs it after all.
func (h Home) Unwanted() string { return in(h, "store", "unwanted") }

// Backup says which backup of the workspace was the last.
func (w Workspace) Backup() string { return in(w, "backup.json") }
