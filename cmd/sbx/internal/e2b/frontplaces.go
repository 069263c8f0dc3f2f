package e2b

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"slices"

	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// maxPlaces keeps a tenant's shared files well within a Secret.
const maxPlaces = 2000

// places say which nodes have the things that a client knows by a name of its own choosing, which can carry no mark.
type places struct {
	// Home gets new builds and volumes, so that a build can start from another and a sandbox can have both.
	Home string `json:"home,omitempty"`
	// Nodes is by key, the node with the newest first. Only snapshots put a name on several.
	Nodes map[string][]string `json:"nodes"`
}

// A key is the path at which a node describes the thing.
func templateKey(name string) string { return "/v2/templates/" + name }
func volumeKey(id string) string     { return "/volumes/" + id }

// has is true unless the node says otherwise.
func (f *Front) has(c *frontCall, node, key string) bool {
	r, err := f.askFor(c, node, http.MethodGet, key, nil)
	return err != nil || r.status != http.StatusNotFound
}

func readPlaces(home layout.Home) (places, error) {
	p := places{Nodes: map[string][]string{}}
	if err := durable.ReadRecord(home.E2B().Places(), format, &p); !errors.Is(err, fs.ErrNotExist) {
		return p, err
	}
	return p, nil
}

// placed gives nil for a key that is on no node. With insist it asks Kubernetes before it says so.
func (f *Front) placed(c *frontCall, key string, insist bool) ([]string, error) {
	p, err := readPlaces(f.Tenants.Home(c.tenant.name))
	if err == nil && p.Nodes[key] == nil && insist {
		f.Cluster.Refresh(c.ctx, c.tenant.name)
		p, err = readPlaces(f.Tenants.Home(c.tenant.name))
	}
	return p.Nodes[key], err
}

// place stores what change makes of a key's nodes, and gives that. It goes on without the client, which may have left something half done.
func (f *Front) place(c *frontCall, key string, change func(p *places, nodes []string) ([]string, error)) (nodes []string, _ error) {
	err := f.Cluster.Edit(context.WithoutCancel(c.ctx), c.tenant.name, func(home layout.Home) error {
		p, err := readPlaces(home)
		if err != nil {
			return err
		}
		if nodes, err = change(&p, p.Nodes[key]); err != nil {
			return err
		}
		if p.Nodes[key] = nodes; len(nodes) == 0 {
			delete(p.Nodes, key)
		} else if len(p.Nodes) > maxPlaces {
			return problem.New(problem.Conflict, "there are %d named templates, snapshots and volumes already", maxPlaces).Next("delete some")
		}
		return errors.Join(os.MkdirAll(string(home.E2B()), 0o700), durable.WriteRecord(home.E2B().Places(), format, p))
	})
	return nodes, err
}

// gone reports whether a deletion has left nothing that could be reached.
func gone(r *reply, err error) bool {
	return failedWith(err, problem.NotFound) || err == nil && (!r.failed() || r.status == http.StatusNotFound)
}

// unplace notes that some nodes do not have a key.
func (f *Front) unplace(c *frontCall, key string, lacking ...string) error {
	_, err := f.place(c, key, func(_ *places, nodes []string) ([]string, error) {
		return slices.DeleteFunc(nodes, func(node string) bool { return slices.Contains(lacking, node) }), nil
	})
	return err
}

// askToMake notes a thing's node before it is made there, so that two routers agree and a crash hides nothing.
// An empty node means the one that has it already, or else the tenant's home.
func (f *Front) askToMake(c *frontCall, key, node string, body []byte) (*reply, error) {
	var added bool
	to := node
	if _, err := f.place(c, key, func(p *places, nodes []string) (_ []string, err error) {
		if to = node; to == "" && len(nodes) > 0 && !failedWith(f.checkNode(nodes[0]), problem.NotFound) {
			to = nodes[0]
		} else if to == "" {
			if to, err = f.homeOf(p); err != nil {
				return nil, err
			}
		}
		if added = !slices.Contains(nodes, to); added {
			nodes = append(nodes, to)
		}
		return nodes, nil
	}); err != nil {
		return nil, err
	}
	r, err := f.ask(c, to, body)
	unseen := !sent(err)
	switch {
	case added && (unseen || err == nil && r.failed()):
		// Another call may have made it meanwhile, which this one was refused for.
		if unseen || !f.has(c, to, key) {
			_ = f.unplace(c, key, to) // a node that lacks it is passed over anyway
		}
	case err == nil && !r.failed():
		if nodes, _ := f.placed(c, key, false); len(nodes) == 0 || nodes[0] != to {
			_, err = f.place(c, key, func(_ *places, nodes []string) ([]string, error) {
				return append([]string{to}, slices.DeleteFunc(nodes, func(other string) bool { return other == to })...), nil
			})
		}
	}
	return r, err
}

// homeOf keeps a home that is only restarting.
func (f *Front) homeOf(p *places) (_ string, err error) {
	if n, known := f.Cluster.Node(p.Home); !known || n.Lost || n.Draining {
		p.Home, err = f.choose(placement.Want{})
	}
	return p.Home, err
}
