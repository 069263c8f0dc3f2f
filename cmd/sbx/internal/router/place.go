package router

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// maxTries is how many nodes are offered one workspace.
const maxTries = 5

// A site is what narrows the choice of a node.
type site struct {
	placement.Want
	// node is the only one that will do, because of why.
	node, why string
	// only, if it is not nil, has the nodes that can get what the workspace starts from.
	only []string
	// needs each put something that it starts from on a node, unless that has it.
	needs []func(ctx context.Context, node string) error
}

func (s *site) supply(ctx context.Context, node string) error {
	for _, need := range s.needs {
		if err := need(ctx, node); err != nil {
			return err
		}
	}
	return nil
}

// lacksRoom tells a full node from a quota, which has the same code and is the same on every node.
func lacksRoom(err error) bool {
	return problem.Is(err, problem.NoRoom) && !strings.Contains(err.Error(), "the quota is")
}

// pin demands a node.
func (s *site) pin(node, why string) error {
	if s.node != "" && s.node != node {
		return problem.New(problem.Conflict, "%s is on the node %s, and %s on %s", s.why, s.node, why, node).Next("a workspace can have only what is on one node")
	}
	s.node, s.why = node, why
	return nil
}

func noNode() error {
	return problem.New(problem.Unavailable, "no node takes new work").Next("`sbx node ls` shows whether they are silent or draining")
}

func (r *Router) choose(s *site) (node string, _ error) {
	if s.node != "" {
		return s.node, nil
	}
	nodes := r.Nodes()
	if s.only != nil {
		nodes = slices.DeleteFunc(nodes, func(n cluster.Node) bool { return !slices.Contains(s.only, n.Name) })
	}
	// A key would send it to a node that must first fetch what another has.
	if having := slices.DeleteFunc(slices.Clone(nodes), func(n cluster.Node) bool { return !slices.Contains(s.Has, n.Name) }); s.Key != "" {
		if n, found := r.placer.Choose(having, s.Want); found {
			return n.Name, nil
		}
	}
	if n, found := r.placer.Choose(nodes, s.Want); found {
		return n.Name, nil
	}
	return "", noNode()
}

// place makes a call on a node that it chooses, and on another if that one has no room or cannot be reached.
func place[Result any](ctx context.Context, r *Router, s *site, send func(node string) (Result, error)) (result Result, err error) {
	var noRoom error
	for range maxTries {
		node, none := r.choose(s)
		if none != nil {
			return result, cmp.Or(noRoom, err, none)
		}
		if err = s.supply(ctx, node); err == nil {
			result, err = send(node)
		}
		if stuck, ok := errors.AsType[unbrought](err); ok && s.node == "" && s.only == nil {
			s.only = stuck.nodes
			continue
		}
		// The first call with this idempotency key went there.
		if first, ok := errors.AsType[misdirected](err); ok && first.node != "" {
			s.node, s.needs = first.node, nil
			continue
		}
		if lacksRoom(err) {
			r.placer.Refused(node)
			noRoom = cmp.Or(noRoom, err)
		} else if !isSilent(err) && !errors.As(err, new(misdirected)) {
			return result, err
		}
		if s.Not = append(s.Not, node); s.node != "" || ctx.Err() != nil {
			break
		}
	}
	return result, cmp.Or(noRoom, err)
}

// keyed has all calls with one idempotency key choose alike.
func (c *call) keyed() *site {
	s := new(site)
	if key := c.Header.Get(sessionproto.KeyHeader); key != "" {
		s.Key = c.who.Tenant + "\x00" + c.who.Token + "\x00" + key
	}
	return s
}
