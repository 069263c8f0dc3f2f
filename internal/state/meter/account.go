package meter

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// The ways to divide an account. A label's key follows byLabel.
const (
	ByWorkspace = "workspace"
	byLabel     = "label:"
)

// Check refuses a request that means nothing.
func Check(req api.AccountRequest) error {
	key, isLabel := strings.CutPrefix(req.By, byLabel)
	switch {
	case isLabel && (key == "" || strings.ContainsAny(key, "= ")):
		return problem.New(problem.Invalid, "%.140q does not name a label's key", req.By).Next("write it like label:team, with no value")
	case !isLabel && req.By != "" && req.By != ByWorkspace:
		return problem.New(problem.Invalid, "usage cannot be divided by %.140q", req.By).Next("choose workspace or label:KEY; each tenant has its own rows anyway")
	case !req.Since.IsZero() && !req.Until.IsZero() && req.Until.Before(req.Since):
		return problem.New(problem.Invalid, "the time ends at %s, before it begins at %s", req.Until.Format(time.RFC3339), req.Since.Format(time.RFC3339)).Next("exchange --since and --until")
	}
	return nil
}

// Account sums up the book for a request, with running guests counted up to now. The rows have the request's tenant.
func (b *Book) Account(req api.AccountRequest, now time.Time) api.Account {
	window := stretch{0, math.MaxInt64}
	account := api.Account{By: req.By, Until: now.UTC()}
	if !req.Since.IsZero() {
		window.From, account.Since = clamped(req.Since), new(req.Since.UTC())
	}
	if !req.Until.IsZero() && req.Until.Before(now) {
		window.To, account.Until = clamped(req.Until), req.Until.UTC()
	}
	sums := division{Groups: map[string]amounts{}}
	for _, s := range slices.Concat(b.recent, b.open(now, 2*longestBeat)) {
		sums.add(s.group(req.By), s.Used.times(s.within(window)))
	}
	for _, p := range b.periods {
		part := p.within(window)
		d := cmp.Or(p.Divisions[req.By], new(division))
		for group, used := range d.Groups {
			sums.add(group, used.times(part))
		}
		sums.Other = sums.Other.plus(d.Other.times(part))
		sums.add("", p.Used.plus(d.total().times(-1)).times(part))
	}
	account.Rows = []api.AccountRow{{Tenant: req.Tenant, Other: true, Consumption: sums.Other.consumption()}}
	for group, used := range sums.Groups {
		account.Rows = append(account.Rows, api.AccountRow{Tenant: req.Tenant, Group: group, Consumption: used.consumption()})
	}
	account = Merge(account)
	account.Consumption = sums.total().consumption() // rounded once, where the rows are each
	return account
}

// Total is all that is on record. It counts a running guest no further than its last stamp, so a kill takes nothing back.
func (b *Book) Total(now time.Time) api.Consumption {
	var total amounts
	for _, s := range slices.Concat(b.recent, b.open(now, 0)) {
		total = total.plus(s.Used)
	}
	for _, p := range b.periods {
		total = total.plus(p.Used)
	}
	return total.consumption()
}

// open gives the use that is still going on. A guest is taken to have run for up to grace after its last stamp.
func (b *Book) open(now time.Time, grace time.Duration) []span {
	var scratch Book
	for _, c := range b.cursors {
		if c.stamp != nil {
			scratch.advance(new(*c), min(instantOf(now), c.stamp.at+instant(grace)), c.stamp.sent)
		}
	}
	for _, h := range b.holders {
		scratch.charge(new(*h), instantOf(now))
	}
	return scratch.recent
}

// clamped is for a time that a user chose, which may lie beyond what an instant holds.
func clamped(t time.Time) instant {
	return instant(max(t.Sub(time.Unix(0, 0)), 0))
}

func (s Subject) group(by string) string {
	if key, isLabel := strings.CutPrefix(by, byLabel); isLabel {
		return s.Labels[key]
	} else if by == ByWorkspace {
		return s.Workspace
	}
	return ""
}

// Merge adds up accounts for one request, as of several tenants or nodes. Rows that have nothing are left out.
func Merge(parts ...api.Account) api.Account {
	all := api.Account{Rows: []api.AccountRow{}, Missing: []string{}}
	var total amounts
	rows := map[api.AccountRow]amounts{}
	for _, part := range parts {
		all.Since, all.By, all.Missing = cmp.Or(all.Since, part.Since), cmp.Or(all.By, part.By), append(all.Missing, part.Missing...)
		if part.Until.After(all.Until) {
			all.Until = part.Until
		}
		total = total.plus(amountsOf(part.Consumption))
		for _, row := range part.Rows {
			key := api.AccountRow{Tenant: row.Tenant, Group: row.Group, Other: row.Other}
			rows[key] = rows[key].plus(amountsOf(row.Consumption))
		}
	}
	all.Consumption = total.consumption()
	for _, row := range slices.SortedFunc(maps.Keys(rows), compareRows) {
		if row.Consumption = rows[row].consumption(); row.Consumption != (api.Consumption{}) {
			all.Rows = append(all.Rows, row)
		}
	}
	return all
}

// compareRows puts a tenant's named groups first, then what has none, and then the others.
func compareRows(x, y api.AccountRow) int {
	place := func(row api.AccountRow) int { return slices.Index([]bool{row.Group != "", !row.Other, true}, true) }
	return cmp.Or(cmp.Compare(x.Tenant, y.Tenant), place(x)-place(y), cmp.Compare(x.Group, y.Group))
}
