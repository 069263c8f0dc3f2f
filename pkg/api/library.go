package api

// A Library is the snapshots and built templates that a cluster keeps in its store, so that they outlive a node and any node can get them.
type Library struct {
	Snapshots []Snapshot `json:"snapshots"`
	Templates []Template `json:"templates"`
}

// A LibraryRequest names something in a library.
type LibraryRequest struct {
	// Kind is snapshot or template. A list may leave it out, and the name too.
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	// Later has the daemon send it after the call has returned, and again until the store takes it.
	Later bool `json:"later,omitempty"`
}
