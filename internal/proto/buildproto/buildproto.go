// Package buildproto is what the builder of Dockerfiles and its helper in the
// guest share. Both are always the same build of sbx.
package buildproto

// Mode is the argument, after the agent's role, that makes the binary the helper.
const Mode = "layer"

// The helper's verbs.
const (
	// Prepare applies the layers on its input, mounts entry N of MountsDir on
	// its Nth argument, and notes the state of the root.
	Prepare = "prepare"
	// Diff ends every other process, prints what has changed since the state
	// was last noted as a layer, and undoes the mounts.
	Diff = "diff"
	// Fetch prints what the URL in its argument holds.
	Fetch = "fetch"
)

// ReadOnly comes before an argument of Prepare that is to be mounted so.
const ReadOnly = "ro:"

// MountsDir holds the files that are there for one RUN only.
const MountsDir = "/.sbx-mounts"
