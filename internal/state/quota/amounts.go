package quota

import (
	"strconv"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// A Kind is one field of [api.Resources].
type Kind int

const (
	Workspaces Kind = iota
	CPUs
	Memory
	Disk
)

// Kinds lists them all.
func Kinds() [4]Kind { return [...]Kind{Workspaces, CPUs, Memory, Disk} }

// Of gives the amount that r has of the kind.
func (k Kind) Of(r api.Resources) int64 {
	return [...]int64{int64(r.Workspaces), int64(r.CPUs), r.MemoryBytes, r.DiskBytes}[k]
}

// Flag is the one that sets its limit.
func (k Kind) Flag() string {
	return "--max-" + [...]string{"workspaces", "cpus", "memory", "disk"}[k]
}

// Format writes an amount as that flag takes it.
func (k Kind) Format(n int64) string {
	if k < Memory || n == 0 {
		return strconv.FormatInt(n, 10)
	}
	return units.FormatSize(n)
}

func (k Kind) most() int64 {
	if k < Memory {
		return maxCount
	}
	return maxBytes
}

func (k Kind) phrase(n int64) string {
	noun := [...]string{"workspace", "CPU", "of memory", "of disk"}[k]
	if k < Memory && n != 1 {
		noun += "s"
	}
	return k.Format(n) + " " + noun
}

// Each makes resources from an amount for each kind.
func Each(amount func(Kind) int64) api.Resources {
	return api.Resources{Workspaces: int(amount(Workspaces)), CPUs: int(amount(CPUs)), MemoryBytes: amount(Memory), DiskBytes: amount(Disk)}
}

// Sum adds a and b.
func Sum(a, b api.Resources) api.Resources {
	return Each(func(k Kind) int64 { return k.Of(a) + k.Of(b) })
}

// Larger has the larger of a and b for each kind.
func Larger(a, b api.Resources) api.Resources {
	return Each(func(k Kind) int64 { return max(k.Of(a), k.Of(b)) })
}

// Fit refuses work, named as in "starting api", that needs more than is left of limit.
// A kind of which it needs no more is no obstacle, however far that is over its limit.
func Fit(work string, more, used, limit api.Resources) error {
	for _, k := range Kinds() {
		if k.Of(more) == 0 || k.Of(limit) == 0 || k.Of(used)+k.Of(more) <= k.Of(limit) {
			continue
		}
		refusal := problem.New(problem.NoRoom, "%s needs %s, and the quota is %s, with %s in use", work, k.phrase(k.Of(more)), k.phrase(k.Of(limit)), k.Format(k.Of(used)))
		return refusal.Next("%s, or ask the operator for a higher %s", k.remedy(k.Of(more) > k.Of(limit)), k.Flag())
	}
	return nil
}

func (k Kind) remedy(tooLargeAlone bool) string {
	if tooLargeAlone {
		return [...]string{"make fewer", "use fewer with --cpus", "use less with --memory", "use less with --disk"}[k]
	}
	const pause = "pause another workspace with `sbx pause NAME`"
	return [...]string{"remove one with `sbx rm NAME`", pause, pause, "remove a workspace, snapshot, volume or template, choose a smaller --disk"}[k]
}
