package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
)

// templateNodes takes an ID or a name. It gives nil for one that this API has not made.
func (f *Front) templateNodes(c *frontCall, text string, insist bool) ([]string, error) {
	name, _, err := splitName(text)
	if err != nil {
		return nil, err
	}
	if at, _ := siteOf(name, plainTemplateID); at.Tenant == c.tenant.tag {
		if node, known := f.Cluster.Tagged(at.Node); known {
			return []string{node}, nil
		}
	}
	return f.placed(c, templateKey(name), insist)
}

// madeTemplate is templateNodes for a call that only such a template can answer.
func (f *Front) madeTemplate(c *frontCall, text string) ([]string, error) {
	nodes, err := f.templateNodes(c, text, true)
	if failedWith(err, problem.Invalid) || err == nil && nodes == nil {
		return nil, noTemplate(text)
	}
	return nodes, err
}

func (f *Front) toTemplate(c *frontCall) error {
	body, unread := c.body()
	nodes, err := f.madeTemplate(c, c.PathValue("id"))
	if err := cmp.Or(unread, err); err != nil {
		return err
	}
	return c.give(f.askInTurn(c, nodes, body))
}

func (f *Front) templatePart(c *frontCall) error {
	if c.PathValue("id") != "aliases" {
		nodes, err := f.madeTemplate(c, c.PathValue("id"))
		if err != nil {
			return err
		}
		return f.list(c, nodes)
	}
	nodes, err := f.templateNodes(c, c.PathValue("part"), true)
	if err == nil && nodes == nil {
		nodes = make([]string, 1) // each has sbx's own
		nodes[0], err = f.choose(placement.Want{})
	}
	if err != nil {
		return err
	}
	return c.give(f.askInTurn(c, nodes, nil))
}

// peek reads a body for the fields that say where it goes. The node says what is wrong with it.
func peek(c *frontCall, fields any) ([]byte, error) {
	body, err := c.body()
	_ = json.Unmarshal(body, fields)
	return body, err
}

func (f *Front) requestBuild(c *frontCall) error {
	var asked struct{ Name, Alias string }
	body, unread := peek(c, &asked)
	name, _, err := splitName(cmp.Or(asked.Name, asked.Alias))
	if err := cmp.Or(unread, err); err != nil {
		return err
	}
	return c.give(f.askToMake(c, templateKey(name), "", body))
}

func (f *Front) snapshot(c *frontCall) error {
	var asked struct{ Name string }
	body, unread := peek(c, &asked)
	node, err := f.sandboxNode(c)
	if err := cmp.Or(unread, err); err != nil {
		return err
	}
	if asked.Name == "" {
		return c.give(f.ask(c, node, body))
	}
	name, tag, err := splitName(asked.Name)
	if err != nil {
		return err
	}
	r, err := f.askToMake(c, templateKey(name), node, body)
	if err == nil && !r.failed() {
		nodes, _ := f.placed(c, templateKey(name), false) // it has just been written
		err = f.untag(c, name, []string{cmp.Or(tag, defaultTag)}, nodes, node)
	}
	return c.give(r, err)
}

// untag leaves tags on one node alone, so that each names one build in the whole cluster.
func (f *Front) untag(c *frontCall, name string, tags, nodes []string, except string) error {
	body, _ := json.Marshal(object{"name": name, "tags": tags}) // strings cannot fail
	for _, node := range nodes {
		if node == except {
			continue
		}
		if _, err := f.askFor(c, node, http.MethodDelete, "/templates/tags", body); err != nil && !failedWith(err, problem.NotFound) {
			return err
		}
	}
	return nil
}

func (f *Front) assignTags(c *frontCall) error {
	var asked struct {
		Target string
		Tags   []string
	}
	body, unread := peek(c, &asked)
	name, _, badName := splitName(asked.Target)
	nodes, err := f.madeTemplate(c, asked.Target)
	if err := cmp.Or(unread, badName, err); err != nil {
		return err
	}
	var r *reply
	for _, node := range nodes {
		if r, err = f.ask(c, node, body); err == nil && !r.failed() {
			err = f.untag(c, name, asked.Tags, nodes, node)
		}
		if err != nil || r.status != http.StatusNotFound {
			break
		}
	}
	return c.give(r, err)
}

func (f *Front) removeTags(c *frontCall) error {
	var asked struct{ Name string }
	body, unread := peek(c, &asked)
	nodes, err := f.madeTemplate(c, asked.Name)
	if err := cmp.Or(unread, err); err != nil {
		return err
	}
	return c.give(f.askAll(c, nodes, c.URL.RequestURI(), body))
}

// askAll gives "not found" only if no node has it, and stops at any other failure.
func (f *Front) askAll(c *frontCall, nodes []string, path string, body []byte) (last *reply, err error) {
	for _, node := range nodes {
		r, failure := f.askFor(c, node, c.Method, path, body)
		if !failedWith(failure, problem.NotFound) && (failure != nil || r.failed() && r.status != http.StatusNotFound) {
			return r, failure
		}
		if last == nil || last.failed() {
			last, err = r, failure
		}
	}
	return last, err
}

// deleteTemplate takes the name from all its nodes, also when it is given the ID that it has on one.
func (f *Front) deleteTemplate(c *frontCall) error {
	nodes, err := f.madeTemplate(c, c.PathValue("id"))
	if err != nil {
		return err
	}
	name, _, _ := splitName(c.PathValue("id")) // it has been read once
	if at, _ := siteOf(name, plainTemplateID); at.Tenant == c.tenant.tag {
		r, err := f.askFor(c, nodes[0], http.MethodGet, templateKey(name), nil)
		var described struct{ Names []string }
		if err != nil || r.failed() {
			return c.give(r, err)
		} else if _ = json.Unmarshal(r.body.Bytes(), &described); len(described.Names) > 0 {
			name = described.Names[0]
			others, err := f.placed(c, templateKey(name), true)
			if err != nil {
				return err
			}
			nodes = slices.Compact(slices.Sorted(slices.Values(append(nodes, others...))))
		}
	}
	builds := f.buildsOf(c, nodes, name)
	r, err := f.askAll(c, nodes, "/templates/"+name, nil)
	if gone(r, err) {
		f.dropCopies(c, builds)
		if noted, _ := f.placed(c, templateKey(name), false); noted != nil {
			err = cmp.Or(f.unplace(c, templateKey(name), nodes...), err)
		}
	}
	return c.give(r, err)
}
