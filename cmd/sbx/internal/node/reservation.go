package node

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
)

// A reservation is the names that one call has taken. The keeper frees those that end up with no workspace.
type reservation struct {
	*node
	ctx context.Context
	who principal.Principal
	// attempt stands for the call's idempotency key.
	attempt string

	mu       sync.Mutex
	releases map[string]func()
}

func (r *reservation) release() {
	for _, release := range r.releases {
		release()
	}
	clear(r.releases)
}

// undo frees the names before a failure is told, so that a script that tries again at once finds them free on any node.
func (r *reservation) undo() {
	taken := slices.Collect(maps.Keys(r.releases))
	r.release()
	var freeing sync.WaitGroup
	for _, name := range taken {
		freeing.Go(func() { r.keeper.Settle(r.ctx, r.who.Tenant, name) })
	}
	freeing.Wait()
}

func (r *reservation) has(name string) bool {
	return names.CheckWorkspace(name) == nil && r.daemons.has(r.who.Tenant, name)
}

func (r *reservation) reserved(name string) bool {
	return r.cluster.Workspaces.Get(cluster.WorkspaceName(r.who.Tenant, name)) != nil
}

// avoid is for a throwaway, which must not wait for the API server.
func (r *reservation) avoid(name string) error {
	if names.CheckWorkspace(name) == nil && r.reserved(name) && (r.who.Workspace == "" || name == r.who.Workspace) {
		return keeper.Taken(name)
	}
	return nil
}

// take reserves all of the names, or none.
func (r *reservation) take(all ...string) error {
	if slices.ContainsFunc(all, func(name string) bool {
		return names.CheckWorkspace(name) != nil || r.who.Workspace != "" && name != r.who.Workspace
	}) {
		return nil
	}
	var taking errgroup.Group
	taking.SetLimit(16)
	for _, name := range all {
		taking.Go(func() error {
			release, err := r.keeper.Reserve(r.ctx, r.who.Tenant, name, r.attempt)
			if err == nil {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.releases[name] = release
			}
			return err
		})
	}
	err := taking.Wait()
	if err != nil {
		r.undo()
	}
	return err
}

func (r *reservation) free(name string) bool { return !r.reserved(name) && !r.has(name) }

// takeFree reserves the stem, or else the first free name of STEM-2 and on.
func (r *reservation) takeFree(stem string) (string, error) {
	if before := r.keeper.Attempted(r.who.Tenant, r.attempt); len(before) > 0 {
		return before[0], r.take(before[0])
	}
	if names.CheckWorkspace(stem) == nil && r.free(stem) {
		if err := r.take(stem); !problem.Is(err, problem.Exists) {
			return stem, err
		}
	}
	stem, number, err := r.takeRun(stem, 2, 1)
	return numbered(stem, number, 1)[0], err
}

// takeRun reserves count numbers in a row, the lowest that it can. It shortens the stem to make room for them.
func (r *reservation) takeRun(full string, first, count int) (stem string, _ int, _ error) {
	fit := func(first int) string {
		suffix := "-" + strconv.Itoa(first+count-1)
		return strings.TrimSuffix(names.WithSuffix(full, suffix), suffix)
	}
	before := r.keeper.Attempted(r.who.Tenant, r.attempt)
	for clashes := 0; ; first++ {
		run := numbered(fit(first), first, count)
		if slices.ContainsFunc(run, func(name string) bool { return !slices.Contains(before, name) && !r.free(name) }) {
			continue
		}
		// A repeat finds its names before any that have been freed since.
		if len(before) == count && !slices.Contains(before, run[0]) && first < 1<<16 {
			continue
		}
		if err := r.take(run...); !problem.Is(err, problem.Exists) {
			return fit(first), first, err
		}
		// Calls that race for the lowest numbers spread out.
		clashes++
		first += rand.N(count * clashes)
	}
}

func numbered(stem string, first, count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = stem + "-" + strconv.Itoa(first+i)
	}
	return all
}
