package tenant

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// removedPrefix starts the name of a directory that is being deleted. No tenant's name does.
const removedPrefix = ".removed-"

// CheckIdle refuses the removal of a tenant that has work.
func (s *Store) CheckIdle(name string) error {
	if _, err := s.read(name); err != nil {
		return err
	}
	if work := workIn(s.Home(name)); work != "" {
		return problem.New(problem.Conflict, "the tenant %s has %s", name, work).
			Next("look at them with SBX_TENANT=%s, or delete them for good with `sbx tenant rm --force %[1]s`", name)
	}
	return nil
}

// Remove deletes a tenant with its keys, secrets, templates and logs. Only force deletes work.
func (s *Store) Remove(ctx context.Context, name string, force bool) error {
	if _, err := s.read(name); err != nil {
		return err
	}
	// A create may slip in before the daemon has stopped, and is then seen by the next round.
	for range 5 {
		empty := s.CheckIdle
		if force {
			empty = func(name string) error { return s.removeWorkspaces(ctx, name) }
		}
		if err := empty(name); err != nil {
			return err
		}
		if done, err := s.discard(ctx, name, force); done || err != nil {
			return errors.Join(err, s.sweep())
		}
	}
	return problem.New(problem.Conflict, "the tenant %s keeps making workspaces", name).Next("stop what makes them, and try again")
}

// removeWorkspaces leaves it to the tenant's daemon to end the guests, and to delete what they have elsewhere.
func (s *Store) removeWorkspaces(ctx context.Context, name string) error {
	if count(s.Home(name).Workspaces()) == 0 {
		return nil
	}
	c, err := s.Client(name)
	if err != nil {
		return err
	}
	all, err := c.List(ctx)
	for _, w := range all {
		failure := c.Remove(ctx, w.Name, api.RemoveRequest{Force: true})
		if refusal, ok := errors.AsType[*api.Error](failure); !ok || refusal.Code != string(problem.NotFound) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// discard commits the removal, unless there is work again once the daemon has stopped.
func (s *Store) discard(ctx context.Context, name string, force bool) (done bool, _ error) {
	held, err := s.lock(ctx, name)
	if err != nil {
		return false, err
	}
	defer held.Close()
	if err := s.stop(ctx, name); err != nil {
		return false, err
	}
	if home := s.Home(name); count(home.Workspaces()) > 0 || !force && workIn(home) != "" {
		return false, nil
	}
	return true, durable.Rename(string(s.home.Tenant(name)), string(s.home.Tenant(removedPrefix+rand.Text())))
}

// sweep finishes the removals that have been committed.
func (s *Store) sweep() (err error) {
	entries, _ := os.ReadDir(s.home.Tenants()) // most hosts have none
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), removedPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.home.Tenants(), e.Name())))
		}
	}
	return err
}

// workIn words what a state directory has that cannot be made again, or gives "".
func workIn(home layout.Home) string {
	var found []string
	for _, kind := range []struct{ dir, noun string }{
		{home.Workspaces(), "workspace"}, {home.Snapshots(), "snapshot"}, {home.Volumes(), "volume"}, {home.Removed(), "removed workspace"},
	} {
		if n := count(kind.dir); n == 1 {
			found = append(found, "1 "+kind.noun)
		} else if n > 1 {
			found = append(found, fmt.Sprintf("%d %ss", n, kind.noun))
		}
	}
	return strings.Join(found, ", ")
}

// count gives the number of directories in dir.
func count(dir string) (n int) {
	entries, _ := os.ReadDir(dir) // it is made with the first
	for _, e := range entries {
		if e.IsDir() && !strings.HasPrefix(e.Name(), ".") {
			n++
		}
	}
	return n
}
