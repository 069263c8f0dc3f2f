package netproc

import (
	"crypto/tls"
	"crypto/x509"

	"sbx/pkg/api"
	"sbx/pkg/network"
)

// A Policy has the arguments of [network.NewPolicy].
type Policy struct {
	Egress    api.Egress
	Secrets   []network.Secret
	Authority *tls.Certificate
	// Ceiling, unless it is nil, is for [network.Policy.Under].
	Ceiling *api.Egress
}

// Check gives the policy as the network will have it.
func (p Policy) Check() (*network.Policy, error) {
	checked, err := network.NewPolicy(p.Egress, p.Secrets, p.Authority)
	if err != nil || p.Ceiling == nil {
		return checked, err
	}
	return checked.Under(*p.Ceiling)
}

// policy is a Policy on the line. It has no secret's value: the network asks for that at each use.
type policy struct {
	Egress      api.Egress   `json:"egress"`
	Secrets     []api.Secret `json:"secrets"`
	Certificate []byte       `json:"certificate"`
	Key         []byte       `json:"key"`
	Ceiling     *api.Egress  `json:"ceiling,omitempty"`
}

func (p Policy) encode() (_ *policy, err error) {
	sent := &policy{Egress: p.Egress, Ceiling: p.Ceiling}
	for _, s := range p.Secrets {
		sent.Secrets = append(sent.Secrets, api.Secret{Name: s.Name, Hosts: s.Hosts, Header: s.Header})
	}
	if p.Authority != nil {
		sent.Certificate = p.Authority.Leaf.Raw
		sent.Key, err = x509.MarshalPKCS8PrivateKey(p.Authority.PrivateKey)
	}
	return sent, err
}

func (sent *policy) decode(value func(secret string) (string, error)) (_ *network.Policy, err error) {
	p := Policy{Egress: sent.Egress, Ceiling: sent.Ceiling}
	for _, s := range sent.Secrets {
		p.Secrets = append(p.Secrets, network.Secret{Name: s.Name, Hosts: s.Hosts, Header: s.Header, Value: func() (string, error) { return value(s.Name) }})
	}
	if sent.Certificate != nil {
		p.Authority = &tls.Certificate{Certificate: [][]byte{sent.Certificate}}
		if p.Authority.Leaf, err = x509.ParseCertificate(sent.Certificate); err != nil {
			return nil, err
		}
		if p.Authority.PrivateKey, err = x509.ParsePKCS8PrivateKey(sent.Key); err != nil {
			return nil, err
		}
	}
	return p.Check()
}
