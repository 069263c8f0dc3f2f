// Package allowance holds a state directory to its quota.
//
// What is used is observed from the files, like all state, so no crash can leave a count
// wrong. Work claims what it is about to take, until the files show that. A claim names who will
// have it, and each holder counts once, at the larger of what is seen and what is claimed.
package allowance

import (
	"context"
	"sync"

	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// Holdings are resources by who has them.
type Holdings map[string]api.Resources

func (h Holdings) total() (total api.Resources) {
	for _, r := range h {
		total = quota.Sum(total, r)
	}
	return total
}

// A Gate admits the work of one state directory.
type Gate struct {
	home layout.Home
	// survey may leave out the disk if it is told to, since that is the slow part.
	survey func(disk bool) (Holdings, error)
	// turn is held from a survey until the claim that it allowed is listed.
	turn chan struct{}

	mu     sync.Mutex
	claims map[*Holdings]struct{}
}

// New takes the function that observes what is used.
func New(home layout.Home, survey func(disk bool) (Holdings, error)) *Gate {
	return &Gate{home: home, survey: survey, turn: make(chan struct{}, 1), claims: map[*Holdings]struct{}{}}
}

type exemptKey struct{}

// Exempt gives a context whose claims count but are never refused. It is for work that keeps or ends what is there already.
func Exempt(ctx context.Context) context.Context { return context.WithValue(ctx, exemptKey{}, true) }

// Limits gives zeros for a quota that cannot be read. A claim says what is wrong with it.
func (g *Gate) Limits() api.Resources {
	q, _ := quota.Read(g.home)
	return q.Max
}

// Claim admits work, which is named as in "starting api", or refuses it with the figures. wanted is all that
// each holder is to have, and not what it adds. The caller releases the claim when the files show the outcome.
func (g *Gate) Claim(ctx context.Context, work string, wanted Holdings) (release func(), _ error) {
	exempt := ctx.Value(exemptKey{}) != nil
	q, err := quota.Read(g.home)
	if err != nil && !exempt {
		return nil, err
	}
	if q.Max == (api.Resources{}) {
		return func() {}, nil
	}
	err = g.inTurn(ctx, func() error {
		if !exempt {
			if err := g.admit(ctx, work, wanted, q.Max); err != nil {
				return err
			}
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.claims[&wanted] = struct{}{}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.claims, &wanted)
	}, nil
}

func (g *Gate) admit(ctx context.Context, work string, wanted Holdings, limits api.Resources) error {
	if claimed := g.claimed(); more(wanted, claimed) == (api.Resources{}) {
		return nil
	}
	held, err := g.held(limits.DiskBytes > 0)
	if err != nil {
		return err
	}
	req := quota.Request{Work: work, Used: held.total(), More: more(wanted, held)}
	if limits.DiskBytes == 0 {
		req.Used.DiskBytes, req.More.DiskBytes = 0, 0
	}
	if req.More == (api.Resources{}) {
		return nil
	}
	// The node comes first, so that a refusal has the figures of the whole cluster.
	if shared, err := quota.Ask(ctx, g.home, req); shared {
		return err
	}
	return quota.Fit(work, req.More, req.Used, limits)
}

func more(wanted, held Holdings) (sum api.Resources) {
	for holder, r := range wanted {
		sum = quota.Sum(sum, quota.Each(func(k quota.Kind) int64 { return max(k.Of(r)-k.Of(held[holder]), 0) }))
	}
	return sum
}

func (g *Gate) claimed() Holdings {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := Holdings{}
	for claim := range g.claims {
		for holder, r := range *claim {
			all[holder] = quota.Larger(all[holder], r)
		}
	}
	return all
}

// held reads the claims first. One that has been released by then shows in the survey.
func (g *Gate) held(disk bool) (Holdings, error) {
	all := g.claimed()
	seen, err := g.survey(disk)
	for holder, r := range seen {
		all[holder] = quota.Larger(all[holder], r)
	}
	return all, err
}

func (g *Gate) inTurn(ctx context.Context, do func() error) error {
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
		return do()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Status gives the quota, and what counts against it.
func (g *Gate) Status() (status api.QuotaStatus, err error) {
	if status.Quota, err = quota.Read(g.home); err != nil {
		return status, err
	}
	held, err := g.held(true)
	status.Used = held.total()
	return status, err
}

// Settle tells the cluster's node what is used, at a moment when nothing is being admitted.
func (g *Gate) Settle(ctx context.Context) error {
	return g.inTurn(ctx, func() error {
		held, err := g.held(g.Limits().DiskBytes > 0)
		if err == nil {
			_, err = quota.Ask(ctx, g.home, quota.Request{Used: held.total()})
		}
		return err
	})
}
