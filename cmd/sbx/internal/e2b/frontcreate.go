package e2b

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// maxTries is how many nodes a create is offered to.
const maxTries = 3

// A need is the part of a create that says where it can go.
type need struct {
	TemplateID   string
	VolumeMounts []volumeMount
	size
}

// create reads the places only for a sandbox that needs something, and Kubernetes only when they lack that.
func (f *Front) create(c *frontCall) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	var n need
	_ = json.Unmarshal(body, &n) // the node says what is wrong with it
	n.TemplateID = cmp.Or(n.TemplateID, baseAlias)
	nodes, err := f.nodesFor(c, n)
	if err != nil {
		return err
	}
	if nodes != nil {
		return c.give(f.askInTurn(c, nodes, body))
	}
	r, err := f.createAnywhere(c, n, body)
	if err == nil && r.status == http.StatusNotFound {
		// It may be a template that was made a moment ago, through another router.
		if nodes, _ := f.templateNodes(c, n.TemplateID, true); nodes != nil {
			return c.give(f.askInTurn(c, nodes, body))
		}
	}
	return c.give(r, err)
}

// nodesFor gives nil if any node will do.
func (f *Front) nodesFor(c *frontCall, n need) (nodes []string, err error) {
	if n.TemplateID != baseAlias {
		if nodes, err = f.templateNodes(c, n.TemplateID, len(n.VolumeMounts) > 0); err != nil {
			return nil, err
		}
	}
	for _, mount := range n.VolumeMounts {
		node, err := f.volumeNode(c, namePrefix+mount.Name)
		if err != nil {
			return nil, err
		}
		if nodes != nil && !slices.Contains(nodes, node) {
			return nil, problem.New(problem.Conflict, "the volume %.140q is on the node %s, and the sandbox's template or other volumes are on %s", mount.Name, node, nodes[0]).
				Next("use a template that was built, not a snapshot, or copy the files to a new volume")
		}
		nodes = []string{node}
	}
	return nodes, nil
}

func (f *Front) createAnywhere(c *frontCall, n need, body []byte) (r *reply, err error) {
	want := placement.Want{MemoryBytes: n.memoryBytes(), Layers: c.tenant.tag + "/" + n.TemplateID}
	if key := c.Header.Get(sessionproto.KeyHeader); key != "" {
		want.Key = c.tenant.keys.derive("node", c.key, key)
	}
	for range maxTries {
		node, none := f.choose(want)
		if none != nil && want.Not == nil {
			return nil, none
		} else if none != nil {
			break
		}
		f.awaitLoan(c, node)
		r, err = f.ask(c, node, body)
		if _, unseen := errors.AsType[unsent](err); !unseen && (err != nil || r.status != http.StatusTooManyRequests) {
			if err == nil && !r.failed() && n.TemplateID != baseAlias {
				f.Cluster.Placer().Took(node, want.Layers)
			}
			break
		}
		if err != nil {
			f.Cluster.Placer().Refused(node) // but not for a lack of room, which may be the tenant's own
		}
		// Only its own node can tell a repeat from the first try.
		if want.Not = append(want.Not, node); want.Key != "" {
			break
		}
	}
	return r, err
}

// askInTurn gives the first answer that is not "not found". It stops at a node that does not answer, since the next may have only an older build.
func (f *Front) askInTurn(c *frontCall, nodes []string, body []byte) (r *reply, err error) {
	for _, node := range nodes {
		if r, err = f.ask(c, node, body); err != nil || r.status != http.StatusNotFound {
			break
		}
	}
	return r, err
}
