package router

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/internal/base/problem"
	"sbx/internal/state/meter"
	"sbx/pkg/api"
)

func (r *Router) getQuota(ctx context.Context, c *call) (api.QuotaStatus, error) {
	return r.quotaStatus(ctx, c.who.Tenant)
}

// getAccount adds up the nodes' accounts, and says which are left out.
func (r *Router) getAccount(ctx context.Context, c *call) (api.Account, error) {
	req, err := daemon.AccountRequest(c.URL.Query().Get)
	if err == nil && req.Tenant != "" && c.who.Tenant == "" {
		_, err = r.tenant(ctx, req.Tenant)
	}
	if err != nil {
		return api.Account{}, err
	}
	// This gives the result its times if no node has a part.
	parts := []api.Account{{Until: cmp.Or(req.Until, time.Now().UTC()), By: req.By}}
	for _, p := range fanOut(r, func(node string) (api.Account, error) { return ask[api.Account](ctx, r, node, c.trip()) }) {
		switch {
		case p.err == nil:
			parts = slices.Insert(parts, len(parts)-1, p.value)
		case problem.Is(p.err, problem.Forbidden), ctx.Err() != nil:
			return api.Account{}, p.err
		case !problem.Is(p.err, problem.NotFound):
			last := &parts[len(parts)-1]
			last.Missing = append(last.Missing, fmt.Sprintf("the node %s is left out: %v", p.node, p.err))
		}
	}
	return meter.Merge(parts...), nil
}
