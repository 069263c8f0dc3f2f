package router

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/internal/base/problem"
	"sbx/internal/state/meter"
	"sbx/pkg/api"
)

func (r *Router) getQuota(ctx context.Context, c *call) (api.QuotaStatus, error) {
	return r.quotaStatus(ctx, c.who.Tenant)
}

// getAccount adds up the nodes' accounts, with the store's copies for nodes that are not there, and says what is left out.
func (r *Router) getAccount(ctx context.Context, c *call) (api.Account, error) {
	req, err := daemon.AccountRequest(c.URL.Query().Get)
	if err == nil && req.Tenant != "" && c.who.Tenant == "" {
		_, err = r.tenant(ctx, req.Tenant)
	}
	if err != nil {
		return api.Account{}, err
	}
	var parts []api.Account
	var absent []part[api.Account]
	others, reader := cluster.AccountsRequest{AccountRequest: req}, ""
	for _, p := range fanOut(r, func(node string) (api.Account, error) { return ask[api.Account](ctx, r, node, c.trip()) }) {
		switch {
		case p.err == nil:
			parts, reader = append(parts, p.value), p.node
			others.Answered = append(others.Answered, r.holderOf(p.node))
		case problem.Is(p.err, problem.Forbidden), ctx.Err() != nil:
			return api.Account{}, p.err
		case !problem.Is(p.err, problem.NotFound):
			absent = append(absent, p)
		}
	}
	// This gives the result its times if no node has a part.
	rest := api.Account{Until: cmp.Or(req.Until, time.Now().UTC()), By: req.By}
	var kept cluster.KeptAccounts
	if reader != "" {
		if kept, err = ask[cluster.KeptAccounts](ctx, r, reader, post(c.who, cluster.AccountsPath, others)); err != nil {
			rest.Missing = append(rest.Missing, "any node that has left the cluster is left out, because the store does not answer")
		}
	}
	for _, p := range absent {
		if at, copied := kept.CopiedAt[r.holderOf(p.node)]; copied {
			rest.Missing = append(rest.Missing, fmt.Sprintf("the node %s is counted up to %s, from its copy in the store: %v", p.node, at.Format(time.RFC3339), p.err))
		} else {
			rest.Missing = append(rest.Missing, fmt.Sprintf("the node %s is left out: %v", p.node, p.err))
		}
	}
	return meter.Merge(append(parts, kept.Account, rest)...), nil
}

// holderOf tells a node's state directory from any other that has had its name.
func (r *Router) holderOf(node string) string {
	if lease := r.cluster.Leases.Get(node); lease != nil {
		return lease.Spec.HolderIdentity
	}
	return ""
}
