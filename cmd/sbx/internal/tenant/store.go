// Package tenant keeps tenants apart by construction. Each has a state directory and a cache
// below the operator's, and a daemon of its own with none of the operator's environment.
//
// Wherever a method takes a name and says no other, "" is the operator.
package tenant

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/state/quota"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	format     = 1
	maxTenants = 1000
)

// A Store is the tenants of one state directory. Its locks are files, so there may be several.
type Store struct {
	home   layout.Home
	cache  layout.Cache
	closed atomic.Bool
	// sharing guards the directory that all tenants read.
	sharing sync.Mutex
}

// Open reads and writes nothing, so a host without tenants pays nothing.
func Open(home layout.Home, cache layout.Cache) *Store { return &Store{home: home, cache: cache} }

// A record commits a tenant's creation.
type record struct {
	CreatedAt time.Time `json:"created_at"`
	// UID is the user and the group of its files and processes, or 0 for the operator's own.
	UID int `json:"uid,omitempty"`
}

// CheckName refuses what cannot name a tenant.
func CheckName(name string) error { return names.CheckTenant(name) }

func (s *Store) read(name string) (r record, err error) {
	if CheckName(name) != nil {
		err = fs.ErrNotExist
	} else {
		err = durable.ReadRecord(s.home.Tenant(name).Record(), format, &r)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return r, problem.New(problem.NotFound, "there is no tenant named %.80q", name).Next("`sbx tenant ls` lists them")
	case err == nil || errors.Is(err, durable.ErrNewer):
		return r, err
	}
	// Damage to the record costs only the tenant's age, since its directory tells its user.
	var home syscall.Stat_t
	if syscall.Lstat(string(s.Home(name)), &home) != nil {
		return r, err
	}
	if r = (record{}); int(home.Uid) != os.Geteuid() {
		r.UID = int(home.Uid)
	}
	return r, nil
}

// Home gives a tenant's state directory.
func (s *Store) Home(name string) layout.Home {
	if name == "" {
		return s.home
	}
	return s.home.Tenant(name).Home()
}

// Names lists the tenants in order, without the operator.
func (s *Store) Names() ([]string, error) {
	entries, err := os.ReadDir(s.home.Tenants())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []string
	for _, e := range entries {
		if _, missing := os.Lstat(s.home.Tenant(e.Name()).Record()); missing == nil && CheckName(e.Name()) == nil {
			all = append(all, e.Name())
		}
	}
	return all, err
}

// Get describes a tenant, but for what it uses: only its daemon knows that.
func (s *Store) Get(name string) (api.Tenant, error) {
	r, err := s.read(name)
	t := api.Tenant{Name: name, CreatedAt: r.CreatedAt}
	if err == nil {
		t.Quota, err = quota.Read(s.home.Tenant(name).Master())
	}
	return t, err
}

// List is Get for each. One whose records cannot be read is listed with its problem.
func (s *Store) List() ([]api.Tenant, error) {
	all, err := s.Names()
	list := []api.Tenant{}
	for _, name := range all {
		t, err := s.Get(name)
		if problem.Is(err, problem.NotFound) {
			continue
		} else if err != nil {
			t.Problem = err.Error()
		}
		list = append(list, t)
	}
	return list, err
}

// Put makes a tenant, or replaces its quota. Running guests have a new ceiling when it returns.
func (s *Store) Put(name string, q api.Quota) error {
	if err := errors.Join(CheckName(name), quota.Check(q)); err != nil {
		return err
	}
	ctx, cancel := timeouts.Within(context.Background(), 2*time.Minute)
	defer cancel()
	changed, err := s.put(ctx, name, q)
	if err != nil || !changed {
		return err
	}
	c, err := s.Client(name)
	if err != nil {
		return err
	}
	// Supervisors follow by themselves within seconds, which will do where there is no daemon.
	if _, err := c.Daemon(ctx); errors.Is(err, client.ErrNoDaemon) {
		return nil
	}
	return c.ApplyQuota(ctx)
}

func (s *Store) put(ctx context.Context, name string, q api.Quota) (changed bool, _ error) {
	if err := os.MkdirAll(s.home.Tenants(), 0o700); err != nil {
		return false, err
	}
	held, err := lock.Wait(ctx, s.home.TenantsLock())
	if err != nil {
		return false, err
	}
	defer held.Close()
	dir := s.home.Tenant(name)
	r, err := s.read(name)
	fresh := problem.Is(err, problem.NotFound)
	if fresh {
		r, err = s.lay(dir)
	}
	if err != nil {
		return false, err
	}
	// The tenant's copy is written last, so it tells whether the last change was finished.
	master, badMaster := quota.Read(dir.Master())
	copied, badCopy := quota.Read(dir.Home())
	if !fresh && badMaster == nil && badCopy == nil && reflect.DeepEqual(master, q) && reflect.DeepEqual(copied, q) {
		return false, nil
	}
	if err := quota.Write(dir.Master(), q); err != nil {
		return false, err
	}
	if err := handQuota(dir, r); err != nil || !fresh {
		return true, err
	}
	return false, errors.Join(durable.WriteRecord(dir.Record(), format, r), durable.Sync(s.home.Tenants(), string(s.home)))
}

// lay makes the directories of a new tenant. The caller holds the lock of all tenants.
func (s *Store) lay(dir layout.Tenant) (record, error) {
	all, err := s.Names()
	if err != nil {
		return record{}, err
	}
	if len(all) >= maxTenants {
		return record{}, problem.New(problem.Conflict, "there are %d tenants already", maxTenants).Next("remove some with `sbx tenant rm`")
	}
	var taken []int
	for _, name := range all {
		other, _ := s.read(name) // one that cannot be read runs nothing
		taken = append(taken, other.UID)
	}
	r := record{CreatedAt: time.Now().UTC(), UID: pickUID(func(uid int) bool { return slices.Contains(taken, uid) })}
	// Whoever lost the record has not asked to lose the rest.
	if work := workIn(dir.Home()); work != "" {
		return r, problem.New(problem.Conflict, "%s has %s, but no record of a tenant", dir, work).Next("put its tenant.json back, or move that directory away")
	}
	err = errors.Join(os.RemoveAll(string(dir)), os.Mkdir(string(dir), 0o700), os.Chmod(string(dir), 0o711))
	for _, own := range []string{string(dir.Home()), string(dir.Cache()), dir.User(), dir.Temp()} {
		err = errors.Join(err, os.Mkdir(own, 0o700), r.give(own))
	}
	return r, err
}
