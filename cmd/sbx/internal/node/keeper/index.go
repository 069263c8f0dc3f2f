package keeper

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"sbx/cmd/sbx/internal/cluster"
)

// index keeps a round from reading every object of the cluster.
type index struct {
	node string

	mu   sync.Mutex
	ids  map[string]key   // by an object's name
	byID map[key][]string // an ID has two objects during a rename
	// mine are the objects whose calls come to this node, and left those that it has let go.
	mine, left map[string]bool
}

func (x *index) init(node string) {
	x.node, x.ids, x.byID, x.mine, x.left = node, map[string]key{}, map[key][]string{}, map[string]bool{}, map[string]bool{}
}

// update gives the jobs that the change bears on.
func (x *index) update(name string, now *cluster.Workspace) (concerned []jobID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	was, known := x.ids[name]
	if known {
		if x.byID[was] = without(x.byID[was], name); len(x.byID[was]) == 0 {
			delete(x.byID, was)
		}
		if x.mine[name] || x.left[name] {
			concerned = append(concerned, was.job(copyJob))
		}
	}
	delete(x.ids, name)
	delete(x.mine, name)
	delete(x.left, name)
	if now == nil {
		return concerned
	}
	tenant, short := now.Names()
	if id := (key{tenant, now.Status.ID}); id.id != "" {
		x.ids[name], x.byID[id] = id, with(x.byID[id], name)
	}
	if now.Node() == x.node {
		x.mine[name] = true
		concerned = append(concerned, jobID{nameJob, tenant, short}, key{tenant, now.Status.ID}.job(copyJob))
	} else if move := now.Status.Move; move != nil && move.From == x.node {
		x.left[name] = true
	}
	return concerned
}

func (x *index) objectsOf(id key) []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.byID[id]
}

func (x *index) objectsHere() []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.mine))
}

// census asks the API server for all objects, once for all who wait at the same time.
type census struct {
	turn slots
	// begun counts the requests, and answered is the number of the one that gave all.
	begun    atomic.Int64
	answered int64
	all      map[key][]string
}

// objectsOf names those that had the ID at some time after the call began.
func (c *census) objectsOf(ctx context.Context, objects *cluster.Cluster, id key) ([]string, error) {
	before := c.begun.Load()
	release, err := c.turn.take(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if c.answered <= before {
		number := c.begun.Add(1)
		all, err := objects.Workspaces.FetchAll(ctx)
		if err != nil {
			return nil, err
		}
		c.answered, c.all = number, map[key][]string{}
		for _, o := range all {
			tenant, _ := o.Names()
			c.all[key{tenant, o.Status.ID}] = append(c.all[key{tenant, o.Status.ID}], o.Name)
		}
	}
	return c.all[id], nil
}
