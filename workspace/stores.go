package workspace

import (
	"cmp"
	"context"
	"os"
	"sync"

	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/sys/bucket"
	"sbx/workspace/internal/layerstore"
)

// stores are the ways to S3. Credentials are kept in memory alone, and go with the daemon.
type stores struct {
	host *layerstore.Host
	// own is the daemon's store, if it has one.
	own layerstore.Place

	// lent has, by [site], the settings of the last command whose own worked there. An editor's
	// connection or an expiry has none, and must still be able to reach what that command offloaded.
	lent sync.Map
	// buckets has those that were opened with the daemon's settings, whose credentials may be slow to get.
	buckets sync.Map
}

// A site is a place on one server. Others may have a bucket of the same name.
type site struct {
	place    layerstore.Place
	endpoint string
}

// UseStore names the daemon's store. It comes before any other use of the manager.
func (m *Manager) UseStore(address string) (err error) {
	m.stores.own, err = layerstore.ParsePlace(address)
	return err
}

type ownStoreKey struct{}

// WithOwnStoreOnly gives a context whose calls may name no store but the daemon's.
func WithOwnStoreOnly(ctx context.Context) context.Context {
	return context.WithValue(ctx, ownStoreKey{}, true)
}

// place takes "" for the daemon's store.
func (s *stores) place(text string) (layerstore.Place, error) {
	if text != "" {
		return layerstore.ParsePlace(text)
	}
	if s.own.Bucket == "" {
		return s.own, problem.New(problem.Conflict, "no store is set").
			Next("name one as s3://BUCKET/PREFIX, or set `store` in the config file and run `sbx daemon stop`")
	}
	return s.own, nil
}

// address takes a bare name for that of a snapshot in the daemon's store.
func (s *stores) address(text string) (layerstore.Address, error) {
	if layerstore.IsAddress(text) {
		return layerstore.ParseAddress(text)
	}
	place, err := s.place("")
	if err != nil {
		return layerstore.Address{}, err
	}
	return place.Snapshot(text)
}

// A reached store is one with the server that it is on, which is "" for AWS.
type reached struct {
	layerstore.Store
	endpoint string
}

func (s *stores) openNamed(ctx context.Context, text string) (reached, error) {
	place, err := s.place(text)
	if err != nil {
		return reached{}, err
	}
	return s.open(ctx, place)
}

// open is for a place that a request names. It uses the caller's credentials, or else the daemon's.
func (s *stores) open(ctx context.Context, place layerstore.Place) (reached, error) {
	if ctx.Value(ownStoreKey{}) != nil && place != s.own {
		return reached{}, problem.New(problem.Forbidden, "a token or a tenant may use only the server's own store").Next("leave the address out, or give a bare name")
	}
	var usual string
	if place == s.own {
		usual = bucket.SettingsIn(os.Environ()).Endpoint()
	}
	settings := bucket.SettingsIn(caller.Env(ctx))
	if !settings.Chosen() {
		settings = nil
	}
	return s.openWith(ctx, place, settings, usual)
}

// openWith takes nil for the daemon's settings.
func (s *stores) openWith(ctx context.Context, place layerstore.Place, settings bucket.Settings, usual string) (reached, error) {
	key, own := [2]string{place.Bucket, usual}, settings == nil
	if cached, ok := s.buckets.Load(key); ok && own {
		store := cached.(reached)
		store.Place = place
		return store, nil
	}
	if own {
		settings = bucket.SettingsIn(os.Environ())
	}
	b, err := bucket.Open(ctx, place.Bucket, settings, usual)
	if err != nil {
		return reached{}, err
	}
	store := reached{layerstore.Store{Place: place, Objects: b}, b.Endpoint}
	if own {
		s.buckets.Store(key, store)
	} else {
		b.Accepted = func() { s.lent.Store(site{place, b.Endpoint}, settings) }
	}
	return store, nil
}

// reopen is for what this host has put at a place. The command at hand may have credentials
// for something else, so each that is known is tried until use succeeds. It gives the first error.
func (s *stores) reopen(ctx context.Context, place layerstore.Place, endpoint string, use func(reached) error) (first error) {
	var known []bucket.Settings
	if settings := bucket.SettingsIn(caller.Env(ctx)); settings.Chosen() {
		known = append(known, settings)
	}
	if lent, ok := s.lent.Load(site{place, endpoint}); ok && (len(known) == 0 || !known[0].Equal(lent.(bucket.Settings))) {
		known = append(known, lent.(bucket.Settings))
	}
	if own := bucket.SettingsIn(os.Environ()); len(known) == 0 || (own.Chosen() || place == s.own) && !known[0].Equal(own) {
		known = append(known, nil)
	}
	for _, settings := range known {
		store, err := s.openWith(ctx, place, settings, endpoint)
		if err == nil {
			err = use(store)
		}
		if err == nil && settings != nil {
			s.lent.Store(site{place, endpoint}, settings)
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}
