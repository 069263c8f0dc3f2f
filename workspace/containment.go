package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/state/netpolicy"
	"sbx/internal/state/quota"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

const maxDenials = 20

// containment keeps egress policies and secrets.
type containment struct{ *stateDir }

// plan checks what a request asks for, and lays it over what its snapshot had.
func (c *containment) plan(ctx context.Context, req api.CreateRequest) (inherited api.Containment, _ error) {
	if req.AuditKeepMS < 0 || req.AuditKeepMS > units.MaxDuration.Milliseconds() {
		return inherited, problem.New(problem.Invalid, "an audit log cannot be kept for %d ms", req.AuditKeepMS).Next("use 0 for 30 days")
	}
	switch {
	case req.FilesOnly && req.From == "":
		return inherited, problem.New(problem.Invalid, "files_only needs a snapshot to start from").Next("set from too")
	case req.FilesOnly:
		inherited.Egress.Mode = api.EgressNone
	case req.From != "" && !req.OwnPolicy:
		origin, _, err := c.snapshots.Inspect(req.From)
		if err != nil {
			return inherited, err
		}
		inherited = origin.Containment
		if inherited.Secrets, err = c.pinInherited(ctx, inherited.Secrets); err != nil {
			return inherited, err
		}
	}
	inherited.AuditKeepMS = cmp.Or(req.AuditKeepMS, inherited.AuditKeepMS)
	return c.applyChange(ctx, inherited, api.EgressChange{Egress: req.Egress, Secrets: req.Secrets}, req.Env)
}

// applyChange gives result with the change laid over it, for a workspace that has the variables env.
func (c *containment) applyChange(ctx context.Context, result api.Containment, change api.EgressChange, env map[string]string) (api.Containment, error) {
	policy, err := netpolicy.Change(result.Egress, change)
	if err != nil {
		return result, err
	}
	result.Egress = policy.Egress()
	if result.Secrets, err = c.grant(ctx, result.Secrets, change, env); err != nil {
		return result, err
	}
	for _, secret := range result.Secrets {
		for _, host := range secret.Hosts {
			rule, _ := netpolicy.ParseRule(host) // it has been checked
			if rule.Name != "" && !rule.Wildcard && rule.Name != netpolicy.HostName && !policy.AllowsName(rule.Name, rule.Port) {
				progress.Notice(ctx, "the egress policy does not allow %s, so the secret %s cannot be used there", host, secret.Name)
			}
		}
	}
	return result, nil
}

// containmentOf is for the supervisor of any guest that runs code on behalf of w.
func (s *stateDir) containmentOf(w *workspace) supervisorapi.Containment {
	return supervisorapi.Containment{Audit: s.audit(w.name), Egress: w.record.Containment.Egress, Secrets: w.record.Containment.Secrets}
}

func (s *stateDir) auditPolicy(w *workspace) {
	policy, _ := netpolicy.Parse(w.record.Containment.Egress) // a bad one keeps the guest from starting
	detail := policy.String()
	for _, secret := range w.record.Containment.Secrets {
		detail += fmt.Sprintf("; secret %s@%s", secret.Name, strings.Join(secret.Hosts, ","))
	}
	s.audit(w.name).Record(api.AuditEvent{Kind: api.AuditPolicy, Detail: detail})
}

// ChangeEgress changes a workspace's policy and secrets, in any state and without waking it.
func (c *containment) ChangeEgress(ctx context.Context, name string, change api.EgressChange) (report api.EgressReport, err error) {
	err = c.withLock(ctx, name, func(ctx context.Context, w *workspace) (err error) {
		// Ctrl-C does not apply: there is no way back once the supervisor has been
		// asked, and the new secrets' values are kept only for as long as ctx lasts.
		ctx, done := context.WithCancel(context.WithoutCancel(ctx))
		defer done()
		if w.record.Containment, err = c.applyChange(ctx, w.record.Containment, change, w.record.Env); err != nil {
			return err
		}
		if err := c.publishRecord(ctx, w, func() error { return c.supervisors.Contain(ctx, w.dir, c.containmentOf(w)) }); err != nil {
			return err
		}
		c.auditPolicy(w)
		c.sweepSecrets()
		report, err = c.Egress(name)
		return err
	})
	return report, err
}

// publishRecord stores w's record. If it runs, its supervisor does that at the request of ask, and holds the guest to it.
func (c *containment) publishRecord(ctx context.Context, w *workspace, ask func() error) error {
	if err := durable.WriteRecord(w.dir.NextRecord(), format, w.record); err != nil {
		return err
	}
	err := ask()
	// A supervisor that hangs may come back. Whichever of the two gets at the file first settles it.
	taken := errors.Is(os.Remove(w.dir.NextRecord()), fs.ErrNotExist)
	switch {
	case errors.Is(err, supervisorapi.ErrGone):
		return w.record.write(w.dir)
	case errors.Is(err, supervisorapi.ErrStuck) && taken:
		progress.Notice(ctx, "the change is stored, but %v", err)
		return durable.Sync(string(w.dir))
	}
	return err
}

// Egress gives a workspace's policy, and what its audit log says of it.
func (c *containment) Egress(name string) (api.EgressReport, error) {
	report := api.EgressReport{Secrets: []api.Secret{}, Denials: []api.AuditEvent{}, Proposal: []string{}}
	w, err := c.observe(name)
	if err != nil {
		return report, err
	}
	if w.state == api.Broken {
		return report, w.usable()
	}
	policy, err := netpolicy.Parse(w.record.Containment.Egress)
	if err != nil {
		return report, err
	}
	report.Egress = policy.Egress()
	limits, err := quota.Read(c.home)
	if err != nil {
		return report, err
	}
	report.Ceiling = quota.Ceiling(limits)
	for _, secret := range w.record.Containment.Secrets {
		report.Secrets = append(report.Secrets, api.Secret{Name: secret.Name, Hosts: secret.Hosts, Header: secret.Header})
	}
	events, err := c.audit(name).History(w.tenancy(w.renames()))
	report.Denials, report.Proposal = append(report.Denials, latestDenials(events)...), append(report.Proposal, propose(policy, events)...)
	return report, err
}

// latestDenials gives the last one of each destination, with the count of all.
func latestDenials(events []api.AuditEvent) (latest []api.AuditEvent) {
	for _, e := range slices.Backward(events) {
		if e.Kind != api.AuditDenied {
			continue
		}
		e.Count = max(e.Count, 1)
		if at := slices.IndexFunc(latest, func(other api.AuditEvent) bool { return other.Protocol == e.Protocol && other.Target == e.Target }); at >= 0 {
			latest[at].Count += e.Count
		} else if len(latest) < maxDenials {
			latest = append(latest, e)
		}
	}
	slices.Reverse(latest)
	return latest
}

func propose(policy netpolicy.Policy, events []api.AuditEvent) (entries []string) {
	for _, e := range events {
		if e.Kind != api.AuditAllowed || e.Protocol == "git" {
			continue
		}
		// The guest chose the text. Only one host's name or address may come of it.
		r, err := netpolicy.ParseRule(e.Target)
		single := err == nil && !r.Wildcard && (r.Name != "" || r.Prefix.IsSingleIP())
		if single && r.Name != netpolicy.HostName && r.Name != "localhost" && !policy.Deny.HasName(r.Name, r.Port) && !policy.Deny.HasAddr(r.Prefix.Addr(), r.Port) {
			entries = append(entries, r.String())
		}
	}
	slices.Sort(entries)
	return slices.Compact(entries)
}
