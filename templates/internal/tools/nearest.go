package tools

import (
	"slices"
	"strconv"
	"strings"
)

var dotted = pattern(`[0-9]+(?:\.[0-9]+)*`)

// numbers gives those of the first version in text.
func numbers(text string) (parts []int) {
	for part := range strings.SplitSeq(dotted().FindString(text), ".") {
		n, _ := strconv.Atoi(part) // nothing is 0, and too much is the most
		parts = append(parts, n)
	}
	return parts
}

// nearest picks the releases on either side of a version or of a range's first
// bound, in order, and cut to as many parts as that has.
func nearest(wanted string, versions []string) (near []string) {
	const eachSide = 3
	want := numbers(wanted)
	var all [][]int
	for _, version := range versions {
		if dotted().FindString(version) == version {
			parts := numbers(version)
			all = append(all, parts[:min(len(parts), len(want))])
		}
	}
	slices.SortFunc(all, slices.Compare)
	all = slices.CompactFunc(all, slices.Equal)
	at, _ := slices.BinarySearchFunc(all, want, slices.Compare)
	for _, parts := range all[max(at-eachSide, 0):min(at+eachSide, len(all))] {
		var words []string
		for _, n := range parts {
			words = append(words, strconv.Itoa(n))
		}
		near = append(near, strings.Join(words, "."))
	}
	return near
}
