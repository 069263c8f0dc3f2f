package e2b

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// listEverywhere leaves out the nodes that are lost or stopped. While another does not answer it fails, since a part would pass for the whole.
func (f *Front) listEverywhere(c *frontCall) error { return f.list(c, f.liveNodes()) }

func (f *Front) list(c *frontCall, nodes []string) error {
	replies := make([]*reply, len(nodes))
	var all errgroup.Group
	all.SetLimit(atOnce)
	for i, node := range nodes {
		all.Go(func() (err error) {
			replies[i], err = f.ask(c, node, nil)
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	// A name may still be noted for a node that no longer has it.
	if found := slices.DeleteFunc(slices.Clone(replies), func(r *reply) bool { return r.status == http.StatusNotFound }); len(found) > 0 {
		replies = found
	}
	if at := slices.IndexFunc(replies, (*reply).failed); at >= 0 {
		return c.give(replies[at], nil)
	}
	limit, _ := c.number("limit", usualPage, math.MaxInt32) // the nodes have checked it
	items, next, err := merge(replies, int(limit), c.query("order") == "asc")
	if err != nil {
		return err
	}
	if next != "" {
		c.w.Header().Set(nextHeader, next)
	}
	return c.reply(http.StatusOK, items)
}

// merge makes one page of the nodes' pages for the same token. That is a position in one order for all, so each node can go on from it.
func merge(replies []*reply, limit int, ascending bool) (page []json.RawMessage, next string, _ error) {
	type item struct {
		position string
		text     json.RawMessage
	}
	var items []item
	var more bool
	for _, r := range replies {
		var texts []json.RawMessage
		if err := json.Unmarshal(r.body.Bytes(), &texts); err != nil {
			return nil, "", fmt.Errorf("a node's list cannot be read: %w", err)
		}
		positions := r.header.Values(positionHeader)
		if len(positions) != len(texts) {
			positions, limit = make([]string, len(texts)), math.MaxInt // it is a list that has no pages
		}
		for i, text := range texts {
			items = append(items, item{positions[i], text})
		}
		more = more || r.header.Get(nextHeader) != ""
	}
	slices.SortStableFunc(items, func(a, b item) int {
		if ascending {
			return cmp.Compare(a.position, b.position)
		}
		return cmp.Compare(b.position, a.position)
	})
	if more = more || len(items) > limit; more && len(items) > 0 {
		items = items[:min(len(items), limit)]
		next = items[len(items)-1].position
	}
	// A name that snapshots were taken under on several nodes is one thing to a client.
	page, seen := []json.RawMessage{}, map[string]bool{}
	for _, it := range items {
		var known struct {
			Names []string
			Tag   string
		}
		_ = json.Unmarshal(it.text, &known) // most have neither
		name := strings.Join(known.Names, " ") + known.Tag
		if name == "" || !seen[name] {
			page, seen[name] = append(page, it.text), true
		}
	}
	return page, next, nil
}
