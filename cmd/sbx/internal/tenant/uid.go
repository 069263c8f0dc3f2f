package tenant

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
)

// pickUID gives 0 unless this process can act as other users. It picks at random, so that
// the tenants of two state directories on one host are not likely to share one.
func pickUID(taken func(int) bool) int {
	if os.Geteuid() != 0 {
		return 0
	}
	users, _ := os.ReadFile("/proc/self/uid_map") // with none, nothing is mapped
	groups, _ := os.ReadFile("/proc/self/gid_map")
	// Neither shadow-utils nor systemd gives these out. The second is for a container with 65,536 IDs.
	for _, ids := range []struct{ first, count int }{{0x70000000, 0x0ff00000}, {60706, 478}} {
		if !mapsAll(string(users), ids.first, ids.count) || !mapsAll(string(groups), ids.first, ids.count) {
			continue
		}
		for i, start := 0, rand.IntN(ids.count); i < ids.count; i++ {
			if uid := ids.first + (start+i)%ids.count; !taken(uid) {
				return uid
			}
		}
	}
	return 0
}

// mapsAll reports whether the text of a uid_map has all of a range.
func mapsAll(text string, first, count int) bool {
	for line := range strings.Lines(text) {
		var inside, outside, length int
		if _, err := fmt.Sscan(line, &inside, &outside, &length); err == nil && inside <= first && first+count <= inside+length {
			return true
		}
	}
	return false
}
