package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"sbx/internal/durable"
	"sbx/internal/netpolicy"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/internal/units"
	"sbx/pkg/api"
)

const maxDenials = 20

// planContainment checks what a request asks for, and lays it over what its snapshot had.
func (m *Manager) planContainment(ctx context.Context, req api.CreateRequest, r *record) error {
	if req.AuditKeepMS < 0 || req.AuditKeepMS > units.MaxDuration.Milliseconds() {
		return problem.New(problem.Invalid, "an audit log cannot be kept for %d ms", req.AuditKeepMS).Next("use 0 for 30 days")
	}
	var inherited api.Containment
	if req.From != "" {
		origin, _, err := m.snapshots.Inspect(req.From)
		if err != nil {
			return err
		}
		inherited = origin.Containment
		if inherited.Secrets, err = m.holdAgain(ctx, inherited.Secrets); err != nil {
			return err
		}
	}
	inherited.AuditKeepMS = cmp.Or(req.AuditKeepMS, inherited.AuditKeepMS)
	var err error
	r.Containment, err = m.changed(ctx, inherited, api.EgressChange{Egress: req.Egress, Secrets: req.Secrets}, req.Env)
	return err
}

// changed gives c with a change applied, for a workspace that has the variables env.
func (m *Manager) changed(ctx context.Context, c api.Containment, change api.EgressChange, env map[string]string) (api.Containment, error) {
	policy, err := netpolicy.Change(c.Egress, change)
	if err != nil {
		return c, err
	}
	c.Egress = policy.Egress()
	if c.Secrets, err = m.grant(ctx, c.Secrets, change, env); err != nil {
		return c, err
	}
	for _, secret := range c.Secrets {
		for _, host := range secret.Hosts {
			rule, _ := netpolicy.ParseRule(host) // it has been checked
			if rule.Name != "" && !rule.Wildcard && rule.Name != netpolicy.HostName && !policy.AllowsName(rule.Name, rule.Port) {
				progress.Notice(ctx, "the egress policy does not allow %s, so the secret %s cannot be used there", host, secret.Name)
			}
		}
	}
	return c, nil
}

// containment is for the supervisor of any guest that runs code on behalf of w.
func (m *Manager) containment(w *observed) supervisor.Containment {
	return supervisor.Containment{Audit: m.audit(w.name), Egress: w.record.Containment.Egress, Secrets: w.record.Containment.Secrets}
}

func (m *Manager) auditPolicy(w *observed) {
	policy, _ := netpolicy.Parse(w.record.Containment.Egress) // a bad one keeps the guest from starting
	detail := policy.String()
	for _, secret := range w.record.Containment.Secrets {
		detail += fmt.Sprintf("; secret %s@%s", secret.Name, strings.Join(secret.Hosts, ","))
	}
	m.audit(w.name).Record(api.AuditEvent{Kind: api.AuditPolicy, Detail: detail})
}

// ChangeEgress changes a workspace's policy and secrets, in any state and without waking it.
func (m *Manager) ChangeEgress(ctx context.Context, name string, change api.EgressChange) (report api.EgressReport, err error) {
	err = m.with(ctx, name, func(ctx context.Context, w *observed) (err error) {
		if w.record.Containment, err = m.changed(ctx, w.record.Containment, change, w.record.Env); err != nil {
			return err
		}
		if err := durable.WriteRecord(w.dir.NextRecord(), format, w.record); err != nil {
			return err
		}
		defer os.Remove(w.dir.NextRecord())
		// Once the supervisor has been asked there is no way back, so Ctrl-C does not apply.
		if err = supervisor.Contain(context.WithoutCancel(ctx), w.dir, m.containment(w)); errors.Is(err, supervisor.ErrGone) {
			err = w.record.write(w.dir)
		}
		if err != nil {
			return err
		}
		m.auditPolicy(w)
		m.sweepSecrets()
		report, err = m.Egress(name)
		return err
	})
	return report, err
}

// Egress gives a workspace's policy, and what its audit log says of it.
func (m *Manager) Egress(name string) (api.EgressReport, error) {
	report := api.EgressReport{Secrets: []api.Secret{}, Denials: []api.AuditEvent{}, Proposal: []string{}}
	w, err := m.observe(name)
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
	for _, secret := range w.record.Containment.Secrets {
		report.Secrets = append(report.Secrets, api.Secret{Name: secret.Name, Hosts: secret.Hosts})
	}
	events, err := m.audit(name).Read(w.record.CreatedAt)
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
