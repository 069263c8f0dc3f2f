package supervisor

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"

	"sbx/internal/base/fault"
	"sbx/internal/base/link"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/audit"
	"sbx/internal/state/machine"
	"sbx/internal/state/secrets"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/network"
	"sbx/workspace/internal/netproc"
	"sbx/workspace/internal/supervisorapi"
)

// A guestNetwork is a [netproc.Process].
type guestNetwork interface {
	Start(link.Link, netproc.Policy, func(api.AuditEvent)) error
	SetPolicy(netproc.Policy) error
	DialGuest(ctx context.Context, port uint16) (net.Conn, error)
	Listen(port uint16) (net.Listener, error)
	Traffic() uint64
	Done() <-chan struct{}
	Close() error
}

// startNetwork comes before the guest runs, so its first packet meets its policy.
func (s *supervisor) startNetwork(ctx context.Context) (err error) {
	if s.policy, err = s.newPolicy(ctx, s.Containment); err != nil {
		return err
	}
	s.guestEvents = audit.NewThrottle(s.Audit)
	return s.network.Start(s.machine.Link(), s.policy, s.guestEvents.Record)
}

func (s *supervisor) newPolicy(ctx context.Context, c supervisorapi.Containment) (p netproc.Policy, err error) {
	store := secrets.Store(s.Home)
	p.Egress = c.Egress
	for _, secret := range c.Secrets {
		p.Secrets = append(p.Secrets, network.Secret{Name: secret.Name, Hosts: secret.Hosts, Header: secret.Header, Value: func() (string, error) { return store.Value(secret) }})
	}
	if len(p.Secrets) > 0 {
		if p.Authority, err = store.Authority(ctx); err != nil {
			return p, err
		}
	}
	_, err = p.Check()
	return p, err
}

func (s *supervisor) contain(ctx context.Context, c supervisorapi.Containment) error {
	policy, err := s.newPolicy(ctx, c)
	if err != nil {
		return err
	}
	if err := fault.At("contain"); err != nil {
		return err
	}
	if err := os.Rename(s.Dir.NextRecord(), s.Dir.Record()); err != nil {
		return err
	}
	if err := s.network.SetPolicy(policy); err != nil {
		progress.Notice(ctx, "%s is paused, and has the new policy when it is next used, because of this: %v", s.Name, err)
	}
	renamed := !slices.EqualFunc(s.Secrets, c.Secrets, func(a, b api.Secret) bool { return a.Name == b.Name })
	s.policy, s.Egress, s.Secrets = policy, c.Egress, c.Secrets
	if renamed && (s.checkHealth() != nil || s.greetAgain() != nil) {
		progress.Notice(ctx, "the agent of %s did not answer, so its secrets' variables change only at its next start", s.Name)
	}
	return durable.Sync(filepath.Dir(s.Dir.Record()))
}

// greetAgain gives new commands the placeholders, and the guest the authority.
func (s *supervisor) greetAgain() error {
	ctx, cancel := timeouts.Within(s.ending, answerLimit)
	defer cancel()
	fresh, err := s.newAgent()
	if err != nil {
		return err
	}
	select {
	case s.agent.lock <- struct{}{}:
		s.agent.hello = fresh.hello
		<-s.agent.lock
	case <-ctx.Done():
		return ctx.Err()
	}
	client, err := s.agent.connect(ctx, answerLimit)
	if err == nil {
		_, err = client.Hello(ctx, fresh.hello)
	}
	return err
}

// auditStart comes before the guest runs, and before the trace of a crash is overwritten.
func (s *supervisor) auditStart(restored bool) {
	switch {
	case restored:
		s.Audit.Record(api.AuditEvent{Kind: api.AuditResumed})
	case machine.Crashed(s.Dir):
		s.Audit.Record(api.AuditEvent{Kind: api.AuditBooted, Detail: "after a crash"})
	default:
		s.Audit.Record(api.AuditEvent{Kind: api.AuditBooted})
	}
}

func (s *supervisor) auditEnd(how string) {
	s.guestEvents.Flush()
	s.Audit.Record(api.AuditEvent{Kind: api.AuditKind(how)})
}
