package node

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	// objectToken is the token that logs name for what an object has asked for.
	objectToken = "kubectl"
	// sandboxLabel is on the workspaces of the E2B API, and on the forks that people make of them.
	sandboxLabel = "sbx.e2b"
)

// daemons is the [keeper.Host] of a real node. It reaches each tenant's daemon through the API.
type daemons struct {
	*node
	metrics *metrics.Set

	mu sync.Mutex
	// unpruned has the tenants in whose stores a backup has been deleted.
	unpruned map[string]bool
}

// call gives the daemon's errors as problems.
func (d *daemons) call(tenant string, do func(*client.Client) error) error {
	c, err := d.store.Client(tenant)
	if err == nil {
		err = do(c)
	}
	if err != nil {
		return sessionproto.Problem(err)
	}
	return nil
}

func (d *daemons) Tenants() ([]string, error) {
	names, err := d.store.Names()
	return append([]string{""}, names...), err
}

// List starts no daemon for a tenant that has nothing here.
func (d *daemons) List(ctx context.Context, tenant string) (copies []keeper.Copy, err error) {
	if entries, err := os.ReadDir(d.store.Home(tenant).Workspaces()); len(entries) == 0 && (err == nil || os.IsNotExist(err)) {
		return nil, nil
	}
	err = d.call(tenant, func(c *client.Client) error {
		all, err := c.List(ctx)
		for _, w := range all {
			copies = append(copies, d.copyOf(tenant, w))
		}
		return err
	})
	return copies, err
}

func (d *daemons) has(tenant, name string) bool {
	_, err := os.Lstat(string(d.store.Home(tenant).Workspace(name)))
	return !os.IsNotExist(err)
}

func (d *daemons) Get(ctx context.Context, tenant, name string) (found keeper.Copy, err error) {
	if !d.has(tenant, name) {
		return found, problem.New(problem.NotFound, "there is no workspace named %q", name)
	}
	err = d.call(tenant, func(c *client.Client) error {
		w, err := c.Get(ctx, name)
		if err == nil {
			found = d.copyOf(tenant, w)
		}
		return err
	})
	if problem.Is(err, problem.NotFound) && d.has(tenant, name) {
		err = problem.New(problem.Unavailable, "%w", err) // it is the tenant's record that is missing
	}
	return found, err
}

func (d *daemons) copyOf(tenant string, w api.Workspace) keeper.Copy {
	_, sandbox := w.Labels[sandboxLabel]
	c := keeper.Copy{
		Tenant: tenant, Name: w.Name, ID: w.ID, State: w.State, Problem: w.Problem, Offload: w.Offloaded,
		Throwaway: w.Throwaway || sandbox && cluster.TagOf(w.Name) == cluster.Tag(d.Name),
		Summary:   cluster.Summary{Labels: w.Labels, Template: w.Template, CPUs: w.CPUs, MemoryBytes: w.MemoryBytes, CreatedAt: w.CreatedAt},
	}
	if w.ExpiresAt != nil {
		c.ExpiresAt = *w.ExpiresAt
	}
	if w.State == api.Paused || w.State == api.Stopped {
		c.Stamp = stamp(d.store.Home(tenant).Workspace(w.Name))
	}
	return c
}

// stamp tells a sleep from the one before, though the run in between was too short for any round to see.
// Each start empties the run directory, and each record is replaced by a rename.
func stamp(dir layout.Workspace) (text string) {
	for _, path := range []string{dir.Run(), dir.Record(), dir.Timers(), string(dir.Machine()), dir.Machine().Record()} {
		var changed time.Time
		if info, err := os.Lstat(path); err == nil {
			changed = info.ModTime()
		}
		text += strconv.FormatInt(changed.UnixMicro(), 36) + "."
	}
	return text
}

// asToken makes a call that an object has asked for, so that the daemon holds it to what a token may do.
func (d *daemons) asToken(ctx context.Context, tenant, method, path string, body []byte) error {
	r, err := http.NewRequestWithContext(ctx, method, "http://sbx"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set(sessionproto.QuietHeader, "1")
	reply := &heldReply{header: http.Header{}}
	reply.take(func() {
		d.store.Forward(reply, r, principal.Principal{Token: objectToken, Scope: api.Scope{Tenant: tenant}})
	})
	return reply.failure()
}

func (d *daemons) Create(ctx context.Context, tenant string, req api.CreateRequest) error {
	body, err := json.Marshal(req)
	if err == nil {
		err = d.tenants.open(ctx, tenant)
	}
	if err != nil {
		return err
	}
	return d.asToken(ctx, tenant, http.MethodPost, "/v1/workspaces", body)
}

func (d *daemons) Remove(ctx context.Context, w keeper.Copy, force bool) error {
	return d.asToken(ctx, w.Tenant, http.MethodDelete, fmt.Sprintf("/v1/workspaces/%s?force=%t", w.Name, force), nil)
}

func only[Result any](_ Result, err error) error { return err }

func (d *daemons) Start(ctx context.Context, w keeper.Copy) error {
	if w.State != api.Running && d.isHeld(ctx, w) {
		return nil // a start would lift the hold of an expiry that fell due on the way
	}
	return d.call(w.Tenant, func(c *client.Client) error { return only(c.Start(ctx, w.Name)) })
}

func (d *daemons) isHeld(ctx context.Context, w keeper.Copy) (held bool) {
	_ = d.call(w.Tenant, func(c *client.Client) error { // the start reports what is wrong
		info, err := c.Get(ctx, w.Name)
		held = info.Held
		return err
	})
	return held
}

func (d *daemons) Pause(ctx context.Context, w keeper.Copy) error {
	return d.call(w.Tenant, func(c *client.Client) error { return only(c.Pause(ctx, w.Name)) })
}

// Halt stops a guest whose memory cannot be saved, as on a full disk.
func (d *daemons) Halt(ctx context.Context, w keeper.Copy) error {
	return d.call(w.Tenant, func(c *client.Client) error {
		if only(c.Hold(ctx, w.Name)) == nil {
			return nil
		}
		return only(c.Stop(ctx, w.Name))
	})
}

func (d *daemons) Rename(ctx context.Context, w keeper.Copy, to string) error {
	return d.call(w.Tenant, func(c *client.Client) error { return only(c.Rename(ctx, w.Name, api.RenameRequest{Name: to})) })
}

func (d *daemons) Snapshot(ctx context.Context, w keeper.Copy, name string) error {
	return d.counted("kept_copies", d.call(w.Tenant, func(c *client.Client) error {
		return only(c.Snapshot(ctx, w.Name, api.SnapshotRequest{Name: name, OverQuota: true}))
	}))
}

// counted adds an outcome to the metrics, and gives it back.
func (d *daemons) counted(what string, err error) error {
	outcome := "ok"
	if err != nil {
		outcome = "failed"
	}
	d.metrics.GetOrCreateCounter(fmt.Sprintf(`sbx_node_%s_total{outcome=%q}`, what, outcome)).Inc()
	return err
}
