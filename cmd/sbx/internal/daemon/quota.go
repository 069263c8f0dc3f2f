package daemon

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/state/meter"
	"sbx/pkg/api"
)

func (d *daemon) quotaRoutes() []handler {
	m := d.workspaces
	text := func(name, about string) openapi.Parameter {
		return openapi.Parameter{Name: name, Type: "string", About: about}
	}
	return []handler{
		get(d, func() (api.QuotaStatus, error) { return m.Quota() }).as("GET /v1/quota", "getQuota", "Give the quota, and what counts against it", forTenants, reads),
		named(d, func(ctx context.Context, _ string) (none, error) { return none{}, m.ApplyQuota(ctx) }).
			as("POST /v1/quota/apply", "applyQuota", "Hold the running guests to the stored egress ceiling", ownerOnly),
		named(d, func(ctx context.Context, _ string) (none, error) { return none{}, m.SettleQuota(ctx) }).
			as("POST /v1/quota/settle", "settleQuota", "Tell the cluster's node what is used of its share of the quota", watches, ownerOnly),
		exchange(d, d.account).taking(
			text("tenant", "Give this tenant's part alone."), text("since", "An RFC 3339 time."), text("until", "An RFC 3339 time."),
			text("by", "Divide the rows: workspace, or label:KEY."),
		).as("GET /v1/account", "getAccount", "Say what has been used over time", forTenants, reads),
	}
}

func (d *daemon) snapshot(ctx context.Context, name string, req api.SnapshotRequest) (api.Snapshot, error) {
	if who := principal.Of(ctx); req.OverQuota && who.Token != "" {
		return api.Snapshot{}, who.Forbidden("go over the quota")
	}
	return d.workspaces.Snapshot(ctx, name, req)
}

// AccountRequest reads the query of a call for the account.
func AccountRequest(query func(name string) string) (api.AccountRequest, error) {
	req := api.AccountRequest{Tenant: query("tenant"), By: query("by")}
	for name, at := range map[string]*time.Time{"since": &req.Since, "until": &req.Until} {
		if text := query(name); text != "" && at.UnmarshalText([]byte(text)) != nil {
			return req, problem.New(problem.Invalid, "%s=%.60q is not a time", name, text).Next("write it like 2026-01-31T09:00:00Z")
		}
	}
	return req, meter.Check(req)
}

func (d *daemon) account(c *call, _ none) (api.Account, error) {
	req, err := AccountRequest(c.text)
	if err != nil {
		return api.Account{}, err
	}
	names, err := d.accountable(req.Tenant)
	if err != nil {
		return api.Account{}, err
	}
	now := time.Now()
	var parts []api.Account
	for _, name := range names {
		req.Tenant = name
		book, err := d.readBook(name, now)
		switch {
		case err == nil:
			parts = append(parts, book.Account(req, now))
		case len(names) == 1:
			return api.Account{}, err
		default:
			// One sick tenant must not hide the others.
			parts = append(parts, api.Account{Missing: []string{fmt.Sprintf("%s is left out: %v", cmp.Or(name, "the operator's own use"), err)}})
		}
	}
	return meter.Merge(parts...), nil
}

// accountable names the tenants whose accounts this daemon gives: only its own, unless it is the operator's.
func (d *daemon) accountable(only string) ([]string, error) {
	switch {
	case d.tenant != "" && cmp.Or(only, d.tenant) != d.tenant:
		return nil, problem.New(problem.Forbidden, "a tenant sees only its own usage").Next("leave out --tenant")
	case d.tenant != "":
		return []string{d.tenant}, nil
	case only != "":
		if _, err := d.tenants.Get(only); problem.Is(err, problem.NotFound) {
			return nil, err
		}
		return []string{only}, nil
	}
	names, err := d.tenants.Names()
	return append([]string{""}, names...), err
}

// readBook reads a tenant's files, so that no daemon is started for it.
func (d *daemon) readBook(tenant string, now time.Time) (*meter.Book, error) {
	if tenant != d.tenant {
		return meter.Read(d.tenants.Home(tenant), now)
	}
	_ = d.workspaces.UpdateMeter() // The log has it. What is on record is still worth giving.
	return meter.Read(d.home, now)
}

// writeUsageMetrics leaves out an account that cannot be read, since a zero would look like a reset of its counters.
func (d *daemon) writeUsageMetrics(w io.Writer) {
	names, _ := d.accountable("")
	totals := map[string]api.Consumption{}
	for _, name := range names {
		if book, err := d.readBook(name, time.Now()); err == nil {
			totals[name] = book.Total(time.Now())
		}
	}
	for _, counter := range []struct {
		name string
		of   func(api.Consumption) float64
	}{
		{"vcpu_seconds", func(c api.Consumption) float64 { return c.VCPUSeconds }},
		{"memory_gib_seconds", func(c api.Consumption) float64 { return c.MemoryGiBSeconds }},
		{"storage_gib_hours", func(c api.Consumption) float64 { return c.StorageGiBHours }},
		{"egress_bytes", func(c api.Consumption) float64 { return float64(c.EgressBytes) }},
	} {
		for _, name := range names {
			if total, read := totals[name]; read {
				metrics.WriteCounterFloat64(w, fmt.Sprintf("sbx_%s_total{tenant=%q}", counter.name, name), counter.of(total))
			}
		}
	}
}
