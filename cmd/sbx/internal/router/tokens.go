package router

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"os"
	"slices"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// adminName is that of the first token, which comes from a file.
const adminName = "admin"

// A bearer has shown a token.
type bearer struct {
	principal.Principal
	// admin may do what only a host's owner may: manage tenants, tokens, keys and nodes.
	admin bool
	// valid ends when the token is removed or expires.
	valid context.Context
	made  time.Time
}

// outlived reports whether a token is that of an earlier tenant of the same name, which kubectl may have deleted and made again.
func outlived(b bearer, tenant *cluster.Tenant) bool {
	return b.made.Before(tenant.CreationTimestamp.Time)
}

// tokens checks them against the mirror of the operator's shared files, so it goes on while the API server is away.
type tokens struct {
	shared  *shared
	cluster *cluster.Cluster
	admin   func() string
	wake    chan struct{}

	mu    sync.Mutex
	shown map[[sha256.Size]byte]*shown
}

type shown struct {
	bearer
	secret string
	end    context.CancelFunc
}

func newTokens(s *shared, c *cluster.Cluster, admin func() string) *tokens {
	t := &tokens{shared: s, cluster: c, admin: admin, wake: make(chan struct{}, 1), shown: map[[sha256.Size]byte]*shown{}}
	s.onChange(func(tenant string) {
		if tenant == "" {
			nudge(t.wake)
		}
	})
	c.Tenants.OnChange(func(name string, now *cluster.Tenant) {
		if now == nil {
			go t.endTenant(name)
		}
	})
	return t
}

// store is only for reading.
func (t *tokens) store() *auth.Store { return auth.NewStore(t.shared.home("")) }

// check says whose a secret is. One that another router has just made is fetched.
func (t *tokens) check(ctx context.Context, secret string) (bearer, error) {
	b, known := t.look(secret)
	if !known && secret != "" {
		t.shared.refresh(ctx, "")
		b, known = t.look(secret)
	}
	if known && b.Tenant != "" {
		tenant := t.cluster.Tenants.Get(b.Tenant)
		if tenant == nil || outlived(b, tenant) {
			tenant, _ = t.cluster.Tenants.Fetch(ctx, b.Tenant) // without an answer, the token is refused
		}
		known = tenant != nil && !outlived(b, tenant)
	}
	if !known {
		return bearer{}, problem.New(problem.Unauthorized, "the request has no valid token").
			Next("ask the cluster's operator for one, and send it as `Authorization: Bearer TOKEN` or set SBX_TOKEN")
	}
	return b, nil
}

func (t *tokens) look(secret string) (_ bearer, known bool) {
	digest := sha256.Sum256([]byte(secret))
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.shown[digest]; s != nil && s.valid.Err() == nil {
		return s.bearer, true
	}
	b, known := t.identify(secret)
	if known {
		s := &shown{bearer: b, secret: secret}
		s.valid, s.end = context.WithCancel(b.valid)
		t.shown[digest], b = s, s.bearer
	}
	return b, known
}

func (t *tokens) identify(secret string) (_ bearer, known bool) {
	digest, admin := sha256.Sum256([]byte(secret)), sha256.Sum256([]byte(t.admin()))
	if secret != "" && subtle.ConstantTimeCompare(digest[:], admin[:]) == 1 {
		return bearer{Principal: principal.Principal{Token: adminName}, admin: true, valid: context.Background()}, true
	}
	who, valid, err := t.store().Identify(secret)
	if err != nil {
		return bearer{}, false
	}
	all, _ := t.store().List() // it has just been read
	at := slices.IndexFunc(all, func(token api.Token) bool { return token.Name == who.Token })
	if at < 0 {
		return bearer{}, false
	}
	return bearer{Principal: who, valid: valid, made: all[at].CreatedAt}, true
}

// review ends what is being done with tokens that have gone, until ctx ends. The first token's file gives no notice of a change.
func (t *tokens) review(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-t.wake:
			t.revoke(false)
		case <-tick:
			t.revoke(true)
		}
	}
}

func (t *tokens) revoke(adminOnly bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for digest, s := range t.shown {
		if adminOnly && !s.admin {
			continue
		}
		if _, known := t.identify(s.secret); !known {
			s.end()
			delete(t.shown, digest)
		}
	}
}

func (t *tokens) endTenant(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.shown {
		if s.Tenant == name {
			s.end()
		}
	}
}

func (r *Router) listTokens(ctx context.Context, _ *call) ([]api.Token, error) {
	r.shared.refresh(ctx, "")
	return r.tokens.store().List()
}

func (r *Router) createToken(ctx context.Context, _ *call, req api.TokenRequest) (token api.Token, err error) {
	if req.Name == adminName {
		return token, problem.New(problem.Exists, "%s is the name of the cluster's first token", adminName).Next("choose another name")
	}
	if req.Tenant != "" {
		tenant, err := r.tenant(ctx, req.Tenant)
		if err != nil {
			return token, err
		}
		// This clock may be behind the API server's, and a token must be younger than its tenant.
		pause(ctx, min(time.Until(tenant.CreationTimestamp.Time), time.Minute))
	}
	err = r.shared.edit(ctx, "", func(home layout.Home) (err error) {
		if err = os.MkdirAll(home.API(), 0o700); err == nil {
			token, err = auth.NewStore(home).Create(req)
		}
		return err
	})
	return token, err
}

func (r *Router) removeToken(ctx context.Context, c *call) (none, error) {
	if c.name == adminName {
		return none{}, problem.New(problem.Conflict, "the cluster's first token comes from a file").Next("put another in the chart's Secret")
	}
	defer r.tokens.revoke(false)
	return none{}, r.shared.edit(ctx, "", func(home layout.Home) error { return auth.NewStore(home).Remove(c.name) })
}
