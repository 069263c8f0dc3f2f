package layout

// Workload is where a supervisor lists what sbx keeps running in its guest, while somebody watches.
func (w Workspace) Workload() string { return in(w.Run(), "workload.json") }
