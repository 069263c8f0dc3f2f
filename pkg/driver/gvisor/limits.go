package gvisor

import (
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

// maxHostReserve, or a twentieth of a smaller file system, is what guests must
// leave free on the host, so that they can still be paused and removed.
const maxHostReserve = 512 << 20

// hostMemoryLimit is the limit of the sandbox of a guest of the given size. The
// sandbox holds the guest to its size by killing one process. This catches what
// that does not count or is too slow for, and ends the workspace.
func hostMemoryLimit(guest int64) int64 { return guest + guest/2 + 512<<20 }

// someCPUs limits a guest where there is no cgroup to do it. They are chosen at
// random, so that workspaces do not all crowd onto the first.
func someCPUs(count int) *unix.CPUSet {
	var allowed, chosen unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() <= count {
		return nil
	}
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	for _, i := range rand.Perm(len(cpus))[:count] {
		chosen.Set(cpus[i])
	}
	return &chosen
}
