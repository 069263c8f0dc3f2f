package warm

import (
	"slices"
	"time"

	"sbx/internal/base/timeouts"
)

const (
	// unusedAfter is how long demand is remembered.
	unusedAfter = 10 * time.Minute
	// maxWanted is how many bases the pool serves at once, and maxSpares how many guests it has in all.
	maxWanted = 4
	maxSpares = 16
)

type request struct {
	base     Base
	key      string
	at       time.Time
	repeated bool
}

// demand has the last request for each base, the newest first.
type demand []request

func (d *demand) note(base Base, key string, now time.Time) {
	*d = slices.DeleteFunc(*d, func(r request) bool { return now.Sub(r.at) >= timeouts.Scale(unusedAfter) })
	others := len(*d)
	*d = slices.DeleteFunc(*d, func(r request) bool { return r.key == key })
	*d = slices.Insert(*d, 0, request{base, key, now, len(*d) < others})
}

// wanted gives the bases that deserve spares: the latest of those that were asked for more than once.
func (d demand) wanted(now time.Time) []request {
	all := slices.DeleteFunc(slices.Clone(d), func(r request) bool { return !r.repeated || now.Sub(r.at) >= timeouts.Scale(unusedAfter) })
	return all[:min(len(all), maxWanted)]
}
