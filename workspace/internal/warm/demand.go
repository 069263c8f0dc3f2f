package warm

import (
	"slices"
	"time"

	"sbx/internal/base/timeouts"
)

const (
	// unusedAfter is how long demand is remembered.
	unusedAfter = 10 * time.Minute
	// maxWanted is how many sources the pool serves at once, and maxSpares how many guests it has in all.
	maxWanted = 4
	maxSpares = 16
)

type request struct {
	Source
	at       time.Time
	repeated bool
}

// demand has the last request for each source, the newest first.
type demand []request

func (d *demand) note(source Source, now time.Time) {
	*d = slices.DeleteFunc(*d, func(r request) bool { return now.Sub(r.at) >= timeouts.Scale(unusedAfter) })
	others := len(*d)
	*d = slices.DeleteFunc(*d, func(r request) bool { return r.key == source.key })
	*d = slices.Insert(*d, 0, request{source, now, len(*d) < others})
}

// wanted gives the sources that deserve spares: the latest of those that were asked for more than once.
func (d demand) wanted(now time.Time) []request {
	all := slices.DeleteFunc(slices.Clone(d), func(r request) bool { return !r.repeated || r.gone() || now.Sub(r.at) >= timeouts.Scale(unusedAfter) })
	return all[:min(len(all), maxWanted)]
}
