package layout

// Renames holds the workspace's earlier names, and whether all that knew it by the last has followed.
func (w Workspace) Renames() string { return in(w, "renames.json") }

// Parent holds the name of the workspace that this one was forked from, once that has changed.
// It is apart from the record so that the parent's rename need not wait for this one's lock.
func (w Workspace) Parent() string { return in(w, "parent.json") }

// CarriedPrefix starts the name of each file of [Audit.Carried].
const CarriedPrefix = "carried-"

// Carried has the events of the workspace with that ID from before it took this log's name.
func (a Audit) Carried(id string) string { return in(a, CarriedPrefix+id+".jsonl") }
