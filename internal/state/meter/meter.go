// Package meter keeps the account of what a state directory's workspaces use.
//
// Each supervisor, and the daemon, reports to a [Log] of its own, so none waits for another
// and none needs a daemon. [Fold] moves what the logs say into the book. The book notes how
// far it has read each log, in the same write, so a crash neither loses nor repeats anything.
// [Read] gives the book with the rest of the logs, and writes nothing.
package meter

import (
	"fmt"
	"math"
	"time"

	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// A Subject is whom some use is put down to.
type Subject struct {
	Workspace string            `json:"workspace,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
}

// A Guest is what costs for as long as it runs.
type Guest struct {
	Subject
	CPUs        int   `json:"cpus,omitempty"`
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
}

// An instant is nanoseconds since 1970.
type instant int64

func instantOf(t time.Time) instant { return instant(t.UnixNano()) }
func (i instant) time() time.Time   { return time.Unix(0, int64(i)).UTC() }

// amounts has the fields of an [api.Consumption], in their order.
type amounts [4]float64

const (
	cpu = iota
	memory
	storage
	egress
)

func gib(bytes int64) float64 { return float64(bytes) / float64(units.GiB) }

func (a amounts) plus(b amounts) amounts {
	for i := range a {
		a[i] += b[i]
	}
	return a
}

func (a amounts) times(factor float64) amounts {
	for i := range a {
		a[i] *= factor
	}
	return a
}

// weight ranks groups by what they would roughly cost.
func (a amounts) weight() float64 { return a[cpu] + a[memory] + 10*a[storage] + a[egress]/1e6 }

// consumption rounds away what the order of additions has done, or a counter at rest would seem to fall.
func (a amounts) consumption() api.Consumption {
	round := func(v, steps float64) float64 { return max(math.Round(v*steps)/steps, 0) }
	return api.Consumption{VCPUSeconds: round(a[cpu], 1e3), MemoryGiBSeconds: round(a[memory], 1e3), StorageGiBHours: round(a[storage], 1e12), EgressBytes: int64(round(a[egress], 1))}
}

func amountsOf(c api.Consumption) amounts {
	return amounts{c.VCPUSeconds, c.MemoryGiBSeconds, c.StorageGiBHours, float64(c.EgressBytes)}
}

// MarshalText gives one line of the book, where an array would take six.
func (a amounts) MarshalText() ([]byte, error) { return fmt.Append(nil, a[0], a[1], a[2], a[3]), nil }

func (a *amounts) UnmarshalText(text []byte) error {
	_, err := fmt.Sscan(string(text), &a[0], &a[1], &a[2], &a[3])
	return err
}

// A stretch is a time over which some use is taken to be even.
type stretch struct {
	From instant `json:"from"`
	To   instant `json:"to"`
}

// within gives the part of s that lies in window, from 0 to 1.
func (s stretch) within(window stretch) float64 {
	if s.To <= s.From {
		if window.From <= s.From && s.From < window.To {
			return 1
		}
		return 0
	}
	return max(float64(min(s.To, window.To)-max(s.From, window.From)), 0) / float64(s.To-s.From)
}

// A span is the use of one subject over one stretch.
type span struct {
	stretch
	Subject
	Used amounts `json:"used"`
}
