package supervisor

import (
	"log/slog"
	"reflect"
	"sync"

	"sbx/internal/base/link"
	"sbx/internal/base/tenancy"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
	"sbx/workspace/internal/netproc"
)

// A cappedNetwork lays the quota's egress ceiling over each policy. The supervisor reads the
// ceiling itself, so it holds for every guest, whoever launched it and for whatever.
type cappedNetwork struct {
	guestNetwork
	home layout.Home
	log  *slog.Logger

	// mu is apart from the machine's lock, so that a new ceiling waits for no capture or start command.
	mu      sync.Mutex
	started bool
	policy  netproc.Policy
}

func (n *cappedNetwork) ceiling() *api.Egress {
	q, err := quota.Read(n.home)
	if err != nil {
		if n.policy.Ceiling == nil || n.policy.Ceiling.Mode != api.EgressNone {
			n.log.Error("the guest has no network until the quota can be read", "error", err)
		}
		return &api.Egress{Mode: api.EgressNone}
	}
	// A tenant's own policy never opens the host, so even a ceiling that says nothing closes its ports.
	if tenancy.Name() != "" {
		return &q.Egress
	}
	return quota.Ceiling(q)
}

func (n *cappedNetwork) Start(l link.Link, policy netproc.Policy, audit func(api.AuditEvent)) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	policy.Ceiling = n.ceiling()
	n.started, n.policy = true, policy
	return n.guestNetwork.Start(l, policy, audit)
}

func (n *cappedNetwork) SetPolicy(policy netproc.Policy) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	policy.Ceiling = n.ceiling()
	n.policy = policy
	return n.guestNetwork.SetPolicy(policy)
}

// followCeiling ends the network if a new ceiling cannot be put in force, which pauses the guest.
func (s *supervisor) followCeiling() error {
	n, capped := s.network.(*cappedNetwork)
	if !capped {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	ceiling := n.ceiling()
	if !n.started || reflect.DeepEqual(ceiling, n.policy.Ceiling) {
		return nil
	}
	n.policy.Ceiling = ceiling
	return n.guestNetwork.SetPolicy(n.policy)
}
