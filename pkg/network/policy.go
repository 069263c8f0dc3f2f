package network

import (
	"crypto/tls"
	"errors"

	"sbx/internal/state/netpolicy"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/intercept"
)

// A Secret is put into the guest's HTTPS requests to some hosts.
type Secret struct {
	// Name is the guest's variable, which holds a placeholder.
	Name string
	// Hosts and Header are as in [api.Secret].
	Hosts  []string
	Header string
	// Value is called for each request. The guest may read its error.
	Value func() (string, error)
}

// A Policy is what a guest may reach, and with which secrets. It never changes.
type Policy struct {
	egress  netpolicy.Policy
	secrets intercept.Secrets
}

// NewPolicy checks a policy. With any secret it needs a certificate authority,
// with its Leaf set, for the guest to trust.
func NewPolicy(egress api.Egress, granted []Secret, authority *tls.Certificate) (*Policy, error) {
	if len(granted) > 0 && (authority == nil || authority.Leaf == nil) {
		return nil, errors.New("secrets need a certificate authority")
	}
	rules, err := netpolicy.Parse(egress)
	if err != nil {
		return nil, err
	}
	p := &Policy{rules, intercept.Secrets{Authority: authority}}
	for _, secret := range granted {
		hosts, err := secrets.ParseHosts(secret.Name, secret.Hosts)
		if err != nil {
			return nil, err
		}
		p.secrets.List = append(p.secrets.List, intercept.Secret{Name: secret.Name, Placeholder: secrets.Placeholder(secret.Name), Hosts: hosts, Header: secret.Header, Value: secret.Value})
	}
	return p, nil
}

// Under gives a policy that allows only what both p and ceiling do, within the lower of their limits.
func (p *Policy) Under(ceiling api.Egress) (_ *Policy, err error) {
	capped := *p
	if capped.egress.Ceiling, err = netpolicy.ParseCeiling(ceiling); err != nil {
		return nil, err
	}
	return &capped, nil
}

// SetPolicy replaces the policy. When it returns, the connections that the new
// one does not allow have been reset.
func (s *Stack) SetPolicy(p *Policy) {
	s.joiner.SetSecrets(p.secrets)
	s.gate.SetPolicy(s.ctx, p.egress)
}
