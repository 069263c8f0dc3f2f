package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"sbx/e2e/internal/journal"
	"sbx/e2e/internal/rig"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

type recovery struct{ From, LostAt, BackupAt string }

type watchedObject struct {
	Metadata struct{ Name string }
	Spec     struct{ NodeName string }
	Status   struct {
		Node, State, Problem string
		Backup, Move         *struct{}
		Recovered            recovery
	}
}

// objects is empty while the API server is away.
func (x *trial) objects() map[string]watchedObject {
	var list struct{ Items []watchedObject }
	_ = x.Object("workspaces", &list)
	all := map[string]watchedObject{}
	for _, o := range list.Items {
		all[o.Metadata.Name] = o
	}
	return all
}

// watch looks far more often than a lease can run out, since an object tells only of its last recovery.
func (r *round) watch(ctx context.Context, before map[string]watchedObject) {
	for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		r.look(before)
	}
}

func (r *round) look(before map[string]watchedObject) {
	now := r.objects()
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, o := range now {
		if o.Status.Recovered == before[name].Status.Recovered {
			continue
		}
		if r.recoveries[name] == nil {
			r.recoveries[name] = map[recovery]bool{}
		}
		r.recoveries[name][o.Status.Recovered] = true
	}
}

func (r *round) recoveriesOf(w *writer) []recovery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.recoveries[w.object()]))
}

// await is Eventually for a condition that can say what is amiss.
func (r *round) await(check func() error) {
	r.T.Helper()
	deadline := time.Now().Add(timeouts.Scale(90 * time.Second))
	for err := check(); err != nil; err = check() {
		if time.Sleep(100 * time.Millisecond); time.Now().After(deadline) {
			r.T.Fatalf("after %s: %v", r.name, err)
		}
	}
}

// copies asks each node's own daemon, which no router filters. It gives the nodes that have each object's workspace.
func (r *round) copies() (map[string][]string, error) {
	holders := map[string][]string{}
	for _, node := range r.Nodes {
		for tenant := range map[string]bool{"": true, r.writers[len(r.writers)-1].tenant: true} {
			c := node.Client()
			all, err := c.AsTenant(tenant).List(r.T.Context())
			if c.Close(); err != nil && !problem.Is(err, problem.NotFound) {
				return nil, err
			}
			for _, w := range all {
				name := (&writer{tenant: tenant, name: w.Name}).object()
				holders[name] = append(holders[name], node.Name)
			}
		}
	}
	return holders, nil
}

// awaitOneCopy waits until each workspace is on the node that its object names, and on no other.
func (r *round) awaitOneCopy() {
	r.await(func() error {
		objects := r.objects()
		holders, err := r.copies()
		for name, nodes := range holders {
			if o := objects[name]; len(nodes) != 1 || nodes[0] != o.Status.Node || nodes[0] != o.Spec.NodeName || o.Status.Move != nil {
				return fmt.Errorf("%s is on %v, and its object is %+v", name, nodes, o)
			}
		}
		for name, o := range objects {
			// One that was new when its node was lost has no backup, and says so.
			if len(holders[name]) == 0 && (len(r.lost) == 0 || o.Status.State != "lost" || o.Status.Backup != nil) {
				return fmt.Errorf("no node has %+v: %w", o, err)
			}
		}
		return err
	})
}

func (r *round) judge(w *writer, before watchedObject) {
	ctx, c := r.T.Context(), w.clients[0]
	var file string
	for _, through := range w.clients {
		r.await(func() (err error) { file, err = w.write(ctx, r.T, through); return err })
	}
	var recoveries []journal.Recovery
	for _, told := range r.recoveriesOf(w) {
		at, err := time.Parse(time.RFC3339Nano, told.BackupAt)
		rig.Must(r.T, err)
		recoveries = append(recoveries, journal.Recovery{BackupAt: at, DiskLost: r.lost[told.From]})
	}
	snapshots, err := c.Snapshots(ctx)
	rig.Must(r.T, err)
	var kept []string
	for _, s := range snapshots {
		if strings.HasPrefix(s.Name, w.name+"-cut-off-") {
			kept = append(kept, r.readSnapshot(w, s.Name))
		}
	}
	tally, err := w.model.Settle(file, recoveries, kept)
	r.tally.Kept, r.tally.Lost = r.tally.Kept+tally.Kept, r.tally.Lost+tally.Lost
	// The guest of one that moved may have been on a node that was then killed.
	crashed := r.killed[before.Status.Node] || len(r.killed) > 0 && strings.HasPrefix(r.name, "move")
	switch told := w.told.Swap(false); {
	case err != nil:
		r.T.Errorf("%s: %v", w.object(), err)
	case len(recoveries) > 0 && r.harmless:
		r.T.Errorf("%s was taken from a node that had no fault: %v", w.object(), r.recoveriesOf(w))
	case w.rebooted && len(recoveries) == 0 && !crashed:
		r.T.Errorf("%s lost its processes", w.object())
	case len(recoveries) > 0 && !told && !strings.Contains(r.name, "+"):
		r.T.Errorf("the user of %s was not told how old its backup was", w.object())
	}
}

// readSnapshot gives the journal in a snapshot, as a user would get it out, and removes that.
func (r *round) readSnapshot(w *writer, name string) string {
	ctx, c := r.T.Context(), w.clients[0]
	_, err := c.Create(ctx, api.CreateRequest{Name: "rescued", From: name})
	rig.Must(r.T, err)
	file, err := runScript(ctx, c, "rescued", "cat journal")
	rig.Must(r.T, err)
	rig.Must(r.T, c.Remove(ctx, "rescued", api.RemoveRequest{Force: true}))
	rig.Must(r.T, c.RemoveSnapshot(ctx, name))
	return file
}

// judgeNames checks what the round's churn was told, and removes what it left.
func (r *round) judgeNames(exists map[string]bool) {
	ctx, c := r.T.Context(), r.writers[0].clients[0]
	list := func() (names []string, err error) {
		all, err := c.List(ctx)
		for _, w := range all {
			if !slices.ContainsFunc(r.writers, func(own *writer) bool { return own.object() == w.Name }) {
				names = append(names, w.Name)
			}
		}
		return names, err
	}
	r.await(func() error {
		names, err := list()
		for name, want := range exists {
			if slices.Contains(names, name) != want {
				return fmt.Errorf("the replies were that these exist or not: %v; but there are %v", exists, names)
			}
		}
		return err
	})
	r.await(func() error {
		names, err := list()
		for _, name := range names {
			err = c.Remove(ctx, name, api.RemoveRequest{Force: true})
		}
		if left := r.objects(); len(left) != len(r.writers) || len(names) > 0 {
			return fmt.Errorf("%v stay, with the objects %+v: %w", names, left, err)
		}
		return err
	})
}
