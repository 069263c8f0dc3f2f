package e2b

import (
	"cmp"
	"net/http"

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
	var n need
	body, err := peek(c, &n)
	if err != nil {
		return err
	}
	node, err := f.nodeOfVolumes(c, n.VolumeMounts)
	var homes []string
	if n.TemplateID = cmp.Or(n.TemplateID, baseAlias); n.TemplateID != baseAlias && err == nil {
		homes, err = f.templateNodes(c, n.TemplateID, false)
	}
	if err != nil {
		return err
	}
	if homes == nil {
		r, err := f.createAnywhere(c, n, node, body)
		// It may be a template that was made a moment ago, through another router.
		if err == nil && r.status == http.StatusNotFound {
			homes, _ = f.templateNodes(c, n.TemplateID, true)
		}
		if homes == nil {
			return c.give(r, err)
		}
	}
	if node != "" {
		return c.give(f.createWithVolumes(c, n, homes, node, body))
	}
	return c.give(f.createFrom(c, n, homes, body))
}

// nodeOfVolumes gives nothing if there are none.
func (f *Front) nodeOfVolumes(c *frontCall, mounts []volumeMount) (found string, _ error) {
	for _, mount := range mounts {
		node, err := f.volumeNode(c, namePrefix+mount.Name)
		if err != nil {
			return "", err
		}
		if found != "" && found != node {
			return "", problem.New(problem.Conflict, "the volume %s is on the node %s, and %s on %s", mounts[0].Name, found, mount.Name, node).Next("copy the files of one to a new volume")
		}
		found = node
	}
	return found, nil
}

// createAnywhere makes a sandbox of one of sbx's own templates. It chooses the node unless it is given one.
func (f *Front) createAnywhere(c *frontCall, n need, node string, body []byte) (r *reply, err error) {
	if node != "" {
		return f.createOn(c, n, node, body)
	}
	want := placement.Want{MemoryBytes: n.memoryBytes()}
	if n.TemplateID != baseAlias {
		want.Layers = c.tenant.tag + "/" + n.TemplateID
	}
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
		if r, err = f.createOn(c, n, node, body); err == nil && !r.failed() {
			f.Cluster.Placer().Took(node, want.Layers)
		}
		if err != nil && sent(err) || err == nil && !r.lacksRoom() {
			break
		}
		f.Cluster.Placer().Refused(node)
		// Only its own node can tell a repeat from the first try.
		if want.Not = append(want.Not, node); want.Key != "" {
			break
		}
	}
	return r, err
}

func (f *Front) createOn(c *frontCall, n need, node string, body []byte) (*reply, error) {
	f.awaitLoan(c, node)
	r, err := f.ask(c, node, body)
	if err != nil || r.status != http.StatusNotFound {
		return r, err
	}
	// `sbx template build` may have made it on another node.
	name, _, _ := splitName(n.TemplateID) // the node has read it
	if f.Cluster.Bring(c.ctx, c.tenant.name, node, name, "") != nil {
		return r, nil
	}
	return f.ask(c, node, body)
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
