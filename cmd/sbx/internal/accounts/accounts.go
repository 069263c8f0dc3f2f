// Package accounts keeps a copy of each node's accounts in the cluster's store, so that what
// was used on a node is still on record when the node is lost or taken away.
package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/state/layout"
	"sbx/internal/state/meter"
	"sbx/internal/sys/bucket"
	"sbx/pkg/api"
)

const maxCopy = 64 << 20

// Objects is what is needed of a [bucket.Bucket].
type Objects interface {
	Put(ctx context.Context, key string, data []byte) error
	Get(ctx context.Context, key string, limit int64) ([]byte, error)
	List(ctx context.Context, prefix string) ([]bucket.Object, error)
}

// A Tenant is one whose account is kept. The operator is the zero value.
type Tenant struct {
	Name string
	// UID keeps it from the account of an earlier tenant of its name.
	UID string
}

// A Shelf has a copy for each tenant and each node's state directory.
type Shelf struct {
	prefix string
	open   func(context.Context) (Objects, error)

	mu      sync.Mutex
	objects Objects
	// kept is the total of each copy that this process has written.
	kept sync.Map
}

// In takes the store as s3://BUCKET/PREFIX, and the credentials from the environment. It sends nothing.
func In(store string) *Shelf {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(store, "s3://"), "/")
	return &Shelf{prefix: path.Join(prefix, ".sbx", "accounts") + "/", open: func(ctx context.Context) (Objects, error) {
		return bucket.Open(ctx, name, bucket.SettingsIn(os.Environ()), "")
	}}
}

func (s *Shelf) reach(ctx context.Context) (Objects, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects == nil {
		objects, err := s.open(ctx)
		if err != nil {
			return nil, err
		}
		s.objects = objects
	}
	return s.objects, nil
}

func (s *Shelf) prefixOf(t Tenant) string {
	return s.prefix + url.PathEscape(cmp.Or(t.Name, "_")+"-"+t.UID) + "/"
}

// Keep copies a tenant's account if it has grown. identity is NODE/ID, as in the node's lease.
func (s *Shelf) Keep(ctx context.Context, t Tenant, identity string, home layout.Home) error {
	now := time.Now()
	book, err := meter.Read(home, now)
	if err != nil {
		return err
	}
	total := book.Total(now)
	if last, _ := s.kept.Load(t); total == last || total == (api.Consumption{}) {
		return nil
	}
	packed, err := book.Copy(now)
	if err != nil {
		return err
	}
	objects, err := s.reach(ctx)
	if err == nil {
		err = objects.Put(ctx, s.prefixOf(t)+identity, packed)
	}
	if err == nil {
		s.kept.Store(t, total)
	}
	return err
}

// Sum adds up the copies of some tenants' accounts, but for the identities that have answered for themselves.
func (s *Shelf) Sum(ctx context.Context, req api.AccountRequest, tenants []Tenant, answered []string) (cluster.KeptAccounts, error) {
	kept := cluster.KeptAccounts{CopiedAt: map[string]time.Time{}}
	objects, err := s.reach(ctx)
	if err != nil {
		return kept, err
	}
	prefix, names := s.prefix, map[string]string{}
	for _, t := range tenants {
		if names[s.prefixOf(t)] = t.Name; len(tenants) == 1 {
			prefix = s.prefixOf(t)
		}
	}
	all, err := objects.List(ctx, prefix)
	if err != nil {
		return kept, err
	}
	var mu sync.Mutex
	var parts []api.Account
	var reading errgroup.Group
	reading.SetLimit(8)
	for _, o := range all {
		dir, identity, _ := strings.Cut(strings.TrimPrefix(o.Key, s.prefix), "/")
		tenant, wanted := names[s.prefix+dir+"/"]
		if !wanted || slices.Contains(answered, identity) {
			continue
		}
		reading.Go(func() error {
			packed, err := objects.Get(ctx, o.Key, maxCopy)
			if err != nil && !errors.Is(err, bucket.ErrTooLarge) {
				return err
			}
			book, at, err := meter.ReadCopy(packed)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				parts = append(parts, api.Account{Missing: []string{fmt.Sprintf("a part of the node %s is left out: %v", path.Dir(identity), err)}})
				return nil
			}
			if at.After(kept.CopiedAt[identity]) {
				kept.CopiedAt[identity] = at
			}
			parts = append(parts, book.Account(api.AccountRequest{Tenant: tenant, Since: req.Since, Until: req.Until, By: req.By}, at))
			return nil
		})
	}
	err = reading.Wait()
	kept.Account = meter.Merge(parts...)
	return kept, err
}
