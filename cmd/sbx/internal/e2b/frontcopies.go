package e2b

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// A template's record stays on the node that made it, which is asked at each create what a name means by now.
// The build itself is one of sbx's templates or snapshots, and goes through the store to the nodes that need it.

// A resolved is an origin as it travels.
type resolved struct {
	ID    string `json:"id"`
	Alias string `json:"alias"`
	Build build  `json:"build"`
}

// originOf takes the front's word, if it has brought a build here.
func (s *Server) originOf(c *call, text string) (origin, error) {
	if m, _ := mandateOf(c.ctx); m.From != nil {
		return origin{m.From.ID, m.From.Alias, m.From.Build}, nil
	}
	return s.resolve(text)
}

// lookUp serves the two tasks that read a template's record.
func (s *Server) lookUp(task, text string) (any, error) {
	t, err := s.findTemplate(text)
	if err != nil || task == buildsTask {
		return t.Builds, err
	}
	from, err := s.resolve(text)
	return resolved{from.id, from.alias, from.build}, err
}

// An errand is work that outlives the call that set it off, which an SDK gives up after a minute.
type errand struct {
	done chan struct{}
	err  error
}

// once begins an errand unless that has been done lately.
func (f *Front) once(key string, do func(context.Context) error) *errand {
	found, begun := f.errands.LoadOrStore(key, &errand{done: make(chan struct{})})
	e := found.(*errand)
	if !begun {
		go func() {
			defer close(e.done)
			holds := time.Hour
			if e.err = do(context.Background()); e.err != nil {
				holds = 10 * time.Second
			}
			time.AfterFunc(holds, func() { f.errands.CompareAndDelete(key, e) })
		}()
	}
	return e
}

func (e *errand) wait(ctx context.Context) error {
	select {
	case <-e.done:
		return e.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (e *errand) succeeded() bool {
	select {
	case <-e.done:
		return e.err == nil
	default:
		return false
	}
}

// resolve also gives the node that has the build.
func (f *Front) resolve(c *frontCall, homes []string, text string) (from resolved, node string, err error) {
	for _, node = range homes {
		if err = f.checkNode(node); err != nil {
			break
		}
		var found string
		if found, err = f.task(c.ctx, node, c.tenant, resolveTask, text); err == nil {
			return from, node, json.Unmarshal([]byte(found), &from)
		} else if !failedWith(err, problem.NotFound) {
			break
		}
	}
	return from, "", err
}

// createFrom makes a sandbox of a template that this API has made. While a copy is on its way, the template's own node serves if it can.
func (f *Front) createFrom(c *frontCall, n need, homes []string, body []byte) (*reply, error) {
	// Only its own node can tell a repeat from the first try.
	if c.Header.Get(sessionproto.KeyHeader) != "" {
		return f.askInTurn(c, homes, body)
	}
	from, home, err := f.resolve(c, homes, n.TemplateID)
	if err != nil {
		return f.askInTurn(c, homes, body) // which words it for an SDK
	}
	want := placement.Want{MemoryBytes: n.memoryBytes(), Has: []string{home}, Layers: c.tenant.tag + "/" + from.Build.ID}
	node, none := f.choose(want)
	if none != nil {
		return nil, none
	}
	if at, _ := f.Cluster.Node(home); node == home || !at.Draining && !f.copyTo(c, node, from.Build).succeeded() {
		r, err := f.ask(c, home, body)
		if err != nil || !r.lacksRoom() {
			return r, err
		}
		f.Cluster.Placer().Refused(home)
		if want.Not = []string{home}; node == home {
			if node, none = f.choose(want); none != nil {
				return r, nil
			}
		}
	}
	r, err := f.createOfCopy(c, node, from, body)
	if err != nil && c.ctx.Err() == nil && !sent(err) || err == nil && (r.lacksRoom() || r.status == http.StatusNotFound) {
		return f.ask(c, home, body)
	}
	if err == nil && !r.failed() {
		f.Cluster.Placer().Took(node, want.Layers)
	}
	return r, err
}

// createWithVolumes has no choice of the node.
func (f *Front) createWithVolumes(c *frontCall, n need, homes []string, node string, body []byte) (*reply, error) {
	from, home, err := f.resolve(c, homes, n.TemplateID)
	switch {
	case err != nil:
		return nil, err
	case home == node:
		return f.ask(c, node, body)
	}
	return f.createOfCopy(c, node, from, body)
}

func copyKey(c *frontCall, node string, b build) string {
	return c.tenant.tag + "/" + node + "/" + b.ID
}

func (f *Front) copyTo(c *frontCall, node string, b build) *errand {
	tenant := c.tenant.name
	return f.once(copyKey(c, node, b), func(ctx context.Context) error {
		return f.Cluster.Bring(ctx, tenant, node, b.Template, b.Snapshot)
	})
}

func (f *Front) createOfCopy(c *frontCall, node string, from resolved, body []byte) (*reply, error) {
	if err := f.copyTo(c, node, from.Build).wait(c.ctx); err != nil {
		return nil, unsent{err}
	}
	r, err := f.ask(&frontCall{c.call, c.tenant, &from}, node, body)
	if err == nil && r.status == http.StatusNotFound {
		f.errands.Delete(copyKey(c, node, from.Build)) // somebody has deleted the copy
	}
	return r, err
}

// buildsOf gives what the nodes that answer have under a template's name.
func (f *Front) buildsOf(c *frontCall, nodes []string, name string) (all []build) {
	for _, node := range nodes {
		var builds []build
		if f.checkNode(node) != nil {
			continue
		}
		if found, err := f.task(c.ctx, node, c.tenant, buildsTask, name); err == nil && json.Unmarshal([]byte(found), &builds) == nil {
			all = append(all, builds...)
		}
	}
	return slices.DeleteFunc(all, func(b build) bool { return b.Status != ready })
}

// dropCopies follows the deletion of a template, which has taken only its own nodes' builds.
func (f *Front) dropCopies(c *frontCall, builds []build) {
	for _, b := range builds {
		if err := f.Cluster.Drop(context.WithoutCancel(c.ctx), c.tenant.name, b.Template, b.Snapshot); err != nil && !failedWith(err, problem.NotFound) {
			f.Log.Warn("copies of an E2B template are left", "tenant", c.tenant.name, "name", b.Template+b.Snapshot, "error", err)
		}
	}
}
