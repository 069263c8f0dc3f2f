package program

import (
	"cmp"
	"fmt"
)

// A Version is a release of Firecracker.
type Version struct {
	Major int `json:"major"`
	Minor int `json:"minor"`
	Patch int `json:"patch"`
}

// Pinned is the release that is downloaded.
func Pinned() Version { return Version{1, 16, 1} }

// PinnedSHA256 is that of its archive for x86_64. The figure comes from two unrelated public
// install scripts, not from hashing the archive, so a download must match the published one too.
const PinnedSHA256 = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6"

// oldest is the first release whose incremental snapshots are sound above 3 GiB.
func oldest() Version { return Version{1, 15, 0} }

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch) }

func (v Version) compare(w Version) int {
	return cmp.Or(cmp.Compare(v.Major, w.Major), cmp.Compare(v.Minor, w.Minor), cmp.Compare(v.Patch, w.Patch))
}

// restores reports whether v loads what w saved. The format of snapshots
// changes with nearly every minor release.
func (v Version) restores(w Version) bool { return v.Major == w.Major && v.Minor == w.Minor }

// parseVersion reads the version that follows prefix, and ignores what comes after.
func parseVersion(text, prefix string) (v Version, ok bool) {
	_, err := fmt.Sscanf(text, prefix+"%d.%d.%d", &v.Major, &v.Minor, &v.Patch)
	return v, err == nil
}
