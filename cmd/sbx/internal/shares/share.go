package shares

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

const (
	// A node claims what it needs, and one part in so many of what is then free.
	stepParts = 8
	// recallLimit is how long a node waits for the others to give back.
	recallLimit = 5 * time.Second
)

// A share is this node's part of one tenant's quota.
type share struct {
	*Keeper
	tenant string
	close  func()
	// Each has a value once the Tenant has changed: changed for a request that waits, and review for keepSettled.
	changed, review chan struct{}
	// holds says that the last write left this node a share.
	holds atomic.Bool

	// The rest belongs to the request that is being served.

	// written is the least that the share may be after the last write. The watched copy may still show more.
	written *api.Resources
	// peak is the most that has been needed since the share was last settled.
	peak api.Resources
}

func isLimited(t *cluster.Tenant) bool {
	q, _ := t.Spec.Quota()
	return q.Max != (api.Resources{})
}

func (s *share) decide(ctx context.Context, req quota.Request) error {
	t := s.cluster.Tenants.Get(s.tenant)
	if t == nil {
		return problem.New(problem.Unavailable, "this node has not read the tenant %s from Kubernetes, so it cannot tell how much of its quota is left", s.tenant).
			Next("try again when the API server is back")
	}
	seen, err := s.sheetOf(t)
	if err != nil {
		return err
	}
	if req.More == (api.Resources{}) {
		return s.settle(ctx, seen, req.Used)
	}
	if !s.covers(seen, req) {
		if err := s.claim(ctx, req); err != nil {
			return err
		}
	}
	s.peak = quota.Larger(s.peak, quota.Sum(req.Used, req.More))
	return nil
}

// covers reports whether a request fits the share as it is, and that still fits the quota, which may have been lowered.
func (s *share) covers(seen *sheet, req quota.Request) bool {
	for _, k := range quota.Kinds() {
		have := k.Of(seen.mine())
		if s.written != nil {
			have = min(have, k.Of(*s.written))
		}
		if k.Of(req.More) > 0 && k.Of(seen.limit) > 0 && k.Of(req.Used)+k.Of(req.More) > min(have, k.Of(seen.limit)-k.Of(seen.others())) {
			return false
		}
	}
	return true
}

// claim enlarges the share. Before it refuses, it has the other nodes give back what they do not use, so the figures are what is in use.
func (s *share) claim(ctx context.Context, req quota.Request) error {
	var recall int64
	timeout := time.After(timeouts.Scale(recallLimit))
	for late := false; ; {
		var refusal error
		after, err := s.edit(ctx, func(sh *sheet) {
			refusal = quota.Fit(req.Work, req.More, quota.Sum(sh.others(), req.Used), sh.limit)
			switch need := quota.Sum(req.Used, req.More); {
			case refusal != nil:
				if recall == 0 && len(sh.otherNodes()) > 0 {
					sh.Recall++
				}
				// While it waits, this node answers the recalls of others, which may be waiting for it.
				sh.set(req.Used)
			case recall > 0 || sh.recalled():
				sh.set(need)
			default:
				free := sh.free(need)
				sh.set(quota.Each(func(k quota.Kind) int64 { return k.Of(need) + k.Of(free)/stepParts }))
			}
		})
		if err != nil {
			return fmt.Errorf("%s needs more of the quota than this node has claimed: %w", req.Work, err)
		}
		if refusal == nil {
			return nil
		}
		if recall == 0 {
			recall = after.Recall
		}
		if silent := after.silent(recall); len(silent) == 0 || late {
			return acrossNodes(refusal, silent)
		}
		select {
		case <-s.changed:
		case <-timeout:
			late = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func acrossNodes(refusal error, silent []string) error {
	p := problem.From(refusal)
	if p.Message += " in the cluster"; len(silent) > 0 {
		p.Message += ", or set aside for nodes that do not answer (" + strings.Join(silent, ", ") + ")"
	}
	return p
}

// settle lowers the share to twice what has lately been needed, or to what is used if another node is short. It raises one
// that is below what is used, even beyond the quota: that is how the others learn of workspaces from before the quota.
func (s *share) settle(ctx context.Context, seen *sheet, used api.Resources) error {
	lower := func(sh *sheet) {
		keep := quota.Each(func(k quota.Kind) int64 {
			return min(k.Of(sh.mine()), 2*k.Of(s.peak), k.Of(sh.limit)-k.Of(sh.others()))
		})
		if sh.recalled() {
			keep = api.Resources{}
		}
		sh.set(quota.Larger(keep, used))
	}
	defer func() { s.peak = api.Resources{} }()
	// The watched copy tells whether there is anything to write, unless it is behind this node's own last write.
	current := s.written == nil || *s.written == seen.mine()
	if lower(seen); current && !seen.differs() {
		s.holds.Store(seen.mine() != api.Resources{})
		return nil
	}
	_, err := s.edit(ctx, lower)
	return err
}

func (s *share) edit(ctx context.Context, change func(*sheet)) (last *sheet, _ error) {
	_, err := s.cluster.Tenants.EditStatus(ctx, s.tenant, func(t *cluster.Tenant) (err error) {
		if last, err = s.sheetOf(t); err != nil {
			return err
		}
		before := last.mine()
		if change(last); !last.differs() {
			return cluster.ErrUnchanged
		}
		// If the write fails, it may have been made all the same.
		s.written = new(quota.Each(func(k quota.Kind) int64 { return min(k.Of(before), k.Of(last.mine())) }))
		t.Status.Shares, t.Status.Recall = maps.Clone(last.Shares), last.Recall
		return nil
	})
	if err == nil {
		s.written = new(last.mine())
		s.holds.Store(last.mine() != api.Resources{})
	}
	return last, err
}
