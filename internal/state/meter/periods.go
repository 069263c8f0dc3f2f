package meter

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// maxRecent is about how many bytes of the book hold use as it was reported.
	maxRecent = 1 << 20

	// Older use is summed up by the hour, and after these times by the day, the month and the year, in UTC.
	hoursFor  = 48 * time.Hour
	daysFor   = 92 * 24 * time.Hour
	monthsFor = 2 * 366 * 24 * time.Hour

	// A period keeps so many groups apart, of so many divisions.
	maxGroups    = 1000
	maxDivisions = 128
)

// A period sums up the use of an hour, a day, a month or a year.
//
// An account is divided in one way at a time, so each division has sums of its own. A label
// that differs for every workspace then costs no other label its figures.
type period struct {
	Calendar stretch `json:"calendar"`
	// stretch is from the first use in it to the last.
	stretch
	Used amounts `json:"used"`
	// Divisions are by the By of a request.
	Divisions map[string]*division `json:"divisions,omitempty"`
}

type division struct {
	Groups map[string]amounts `json:"groups"`
	// Other is the groups that were too many.
	Other amounts `json:"other,omitzero"`
}

// calendarOf gives the period that has the time t, once it is now.
func calendarOf(t, now time.Time) stretch {
	year, month, day := t.Date()
	date := func(y int, m time.Month, d int) time.Time { return time.Date(y, m, d, 0, 0, 0, 0, time.UTC) }
	for _, size := range []struct {
		from, to time.Time
		after    time.Duration
	}{
		{date(year, 1, 1), date(year+1, 1, 1), monthsFor},
		{date(year, month, 1), date(year, month+1, 1), daysFor},
		{date(year, month, day), date(year, month, day+1), hoursFor},
	} {
		// What lies far ahead is from before the clock was set back.
		if now.Sub(size.to) >= size.after || size.from.Sub(now) >= size.after {
			return stretch{instantOf(size.from), instantOf(size.to)}
		}
	}
	hour := t.Truncate(time.Hour)
	return stretch{instantOf(hour), instantOf(hour.Add(time.Hour))}
}

// compact keeps the book's size within bounds, and its sums as they are.
func (b *Book) compact(now time.Time) {
	periods := map[stretch]*period{}
	extend := func(calendar, by stretch, used amounts) *period {
		p := periods[calendar]
		if p == nil {
			p = &period{Calendar: calendar, stretch: by, Divisions: map[string]*division{}}
			periods[calendar] = p
		}
		p.From, p.To, p.Used = min(p.From, by.From), max(p.To, by.To), p.Used.plus(used)
		return p
	}
	for _, old := range b.periods {
		calendar := calendarOf(old.Calendar.From.time(), now)
		if calendar.To-calendar.From < old.Calendar.To-old.Calendar.From {
			calendar = old.Calendar
		}
		p := extend(calendar, old.stretch, old.Used)
		for by, d := range old.Divisions {
			p.division(by).Other = p.division(by).Other.plus(d.Other)
			for group, used := range d.Groups {
				p.division(by).add(group, used)
			}
		}
	}
	for _, s := range b.takeOldest() {
		for from := s.From; ; {
			calendar := calendarOf(from.time(), now)
			used := s.Used.times(s.within(calendar))
			extend(calendar, stretch{from, min(s.To, calendar.To)}, used).divide(s.Subject, used)
			if from = calendar.To; from >= s.To {
				break
			}
		}
	}
	b.periods = slices.SortedFunc(maps.Values(periods), func(x, y *period) int { return cmp.Compare(x.From, y.From) })
	for _, p := range b.periods {
		p.trim()
	}
}

// takeOldest takes what is beyond maxRecent out of the recent use.
func (b *Book) takeOldest() (oldest []span) {
	slices.SortStableFunc(b.recent, func(x, y span) int { return cmp.Compare(x.To, y.To) })
	size := 0
	for i, s := range slices.Backward(b.recent) {
		size += 200 + len(s.Workspace)
		for key, value := range s.Labels {
			size += 20 + len(key) + len(value)
		}
		if size > maxRecent {
			oldest, b.recent = b.recent[:i+1], b.recent[i+1:]
			break
		}
	}
	return oldest
}

func (p *period) division(by string) *division {
	if p.Divisions[by] == nil {
		p.Divisions[by] = &division{Groups: map[string]amounts{}}
	}
	return p.Divisions[by]
}

func (d *division) add(group string, used amounts) { d.Groups[group] = d.Groups[group].plus(used) }

func (d *division) total() amounts {
	total := d.Other
	for _, used := range d.Groups {
		total = total.plus(used)
	}
	return total
}

func (p *period) divide(s Subject, used amounts) {
	if s.Workspace != "" {
		p.division(ByWorkspace).add(s.Workspace, used)
	}
	for key, value := range s.Labels {
		if value != "" {
			p.division(byLabel+key).add(value, used)
		}
	}
}

// trim gives each division an equal part of maxGroups, with what the smaller ones leave over, and keeps its largest groups.
func (p *period) trim() {
	if len(p.Divisions) > maxDivisions {
		weights := map[string]float64{}
		for by, d := range p.Divisions {
			weights[by] = d.total().weight()
		}
		for _, by := range heaviestFirst(weights, func(weight float64) float64 { return weight })[maxDivisions:] {
			delete(p.Divisions, by)
		}
	}
	divisions := slices.SortedFunc(maps.Values(p.Divisions), func(x, y *division) int { return len(x.Groups) - len(y.Groups) })
	left := maxGroups
	for i, d := range divisions {
		if part := left / (len(divisions) - i); len(d.Groups) > part {
			for _, group := range heaviestFirst(d.Groups, amounts.weight)[part:] {
				d.Other = d.Other.plus(d.Groups[group])
				delete(d.Groups, group)
			}
		}
		left -= len(d.Groups)
	}
}

func heaviestFirst[V any](all map[string]V, weigh func(V) float64) []string {
	return slices.SortedFunc(maps.Keys(all), func(x, y string) int { return cmp.Or(cmp.Compare(weigh(all[y]), weigh(all[x])), cmp.Compare(x, y)) })
}
