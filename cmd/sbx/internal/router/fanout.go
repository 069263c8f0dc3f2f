package router

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

// fanWidth is how many nodes are asked at once.
const fanWidth = 128

// A part is one node's answer.
type part[T any] struct {
	node  string
	value T
	err   error
}

// worthAsking gives nil unless asking a node would only be a wait.
func (r *Router) worthAsking(n cluster.Node) error {
	if n.Lost || n.Address == "" {
		return notAnswering(n.Name, errors.New("it is lost"))
	}
	if err := r.peers.failure(n.Address); cutOff(err) {
		return notAnswering(n.Name, err)
	}
	return nil
}

// fanOut asks every node, and gives the answers by the nodes' names.
func fanOut[T any](r *Router, each func(node string) (T, error)) []part[T] {
	nodes := r.cluster.Nodes()
	parts := make([]part[T], len(nodes))
	var asking errgroup.Group
	asking.SetLimit(fanWidth)
	for i, n := range nodes {
		if parts[i].node, parts[i].err = n.Name, r.worthAsking(n); parts[i].err == nil {
			asking.Go(func() error {
				parts[i].value, parts[i].err = each(n.Name)
				return nil
			})
		}
	}
	_ = asking.Wait() // the errors are in the parts
	return parts
}

// answered gives the parts that have a value, and names the nodes that failed. A refusal of the call itself is the error.
func answered[T any](ctx context.Context, parts []part[T]) (good []part[T], missing []string, _ error) {
	for _, p := range parts {
		switch {
		case p.err == nil:
			good = append(good, p)
		case ctx.Err() != nil:
			return nil, nil, context.Cause(ctx)
		case problem.Is(p.err, problem.Forbidden), problem.Is(p.err, problem.Invalid):
			return nil, nil, p.err
		default:
			missing = append(missing, p.node)
		}
	}
	return good, missing, nil
}

func nodeList(nodes []string) string {
	if len(nodes) > 5 {
		return strings.Join(nodes[:5], ", ") + " and others"
	}
	return strings.Join(nodes, ", ")
}

func tellMissing(ctx context.Context, missing []string) {
	if len(missing) > 0 {
		progress.Notice(ctx, "there is no answer from %s, so this may be incomplete", nodeList(missing))
	}
}

// A held thing is on a node.
type held[T any] struct {
	node string
	item T
}

// gather lists what all the nodes have.
func gather[T any](ctx context.Context, r *Router, who principal.Principal, path string) (all []held[T], missing []string, _ error) {
	parts, missing, err := answered(ctx, fanOut(r, func(node string) ([]T, error) { return askList[T](ctx, r, node, who, path) }))
	for _, p := range parts {
		for _, item := range p.value {
			all = append(all, held[T]{p.node, item})
		}
	}
	return all, missing, err
}

// quietly is for the router's own questions, whose notices nobody reads.
func quietly(ctx context.Context) context.Context {
	return progress.WithUnseen(progress.With(ctx, func(progress.Event) {}))
}

// owner has every power within who's tenant. It is for what concerns the tenant as a whole, such as whether a name is free.
func owner(who principal.Principal) (p principal.Principal) {
	p.Tenant = who.Tenant
	return p
}
