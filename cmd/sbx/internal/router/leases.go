package router

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/desk"
	"sbx/cmd/sbx/internal/placement"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
)

// A holder holds a client's lease at its home, which is the first node by its rank, and at each node that a desk asks for.
type holder struct {
	r   *Router
	who principal.Principal
	id  string
	// ctx ends with the client's call.
	ctx context.Context

	mu sync.Mutex
	// first has a channel for each node, which is closed once the lease has been held there.
	first map[string]chan struct{}
}

func (r *Router) leaseHomes(who principal.Principal, id string) []string {
	return placement.Rank(r.Nodes(), who.Tenant+"\x00"+id)
}

func (r *Router) holdLease(c *call) {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	h := &holder{r: r, who: c.who, id: c.name, ctx: ctx, first: map[string]chan struct{}{}}
	err := daemon.Decode(c.w, c.Request, new(none))
	if err == nil {
		err = h.takeAtHome()
	}
	if err != nil {
		daemon.Refuse(c.w, err)
		return
	}
	c.respondNow(none{})
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-r.draining.Done():
			return
		case <-tick:
			// The home changes with the nodes.
			if homes := r.leaseHomes(h.who, h.id); len(homes) > 0 {
				h.keepAt(homes[0], nil)
			}
		}
	}
}

func (h *holder) takeAtHome() error {
	err := noNode()
	for _, node := range h.r.leaseHomes(h.who, h.id) {
		var taken *hold
		if taken, err = h.take(node); err == nil {
			h.keepAt(node, taken)
		}
		if !isSilent(err) {
			break
		}
	}
	return err
}

func (h *holder) take(node string) (*hold, error) {
	return h.r.hold(h.ctx, node, h.who, desk.LeasePath+url.PathEscape(h.id), func(asking *hold, wanted string) {
		go func() {
			select {
			case <-h.keepAt(wanted, nil):
				fmt.Fprintln(asking.out, wanted)
			case <-asking.ended:
			}
		}()
	})
}

// keepAt holds the lease at a node from now on, beginning with taken if that is not nil.
func (h *holder) keepAt(node string, taken *hold) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.first[node] == nil {
		h.first[node] = make(chan struct{})
	} else if taken == nil {
		return h.first[node]
	}
	go h.keep(node, taken, h.first[node])
	return h.first[node]
}

func (h *holder) keep(node string, taken *hold, first chan struct{}) {
	for wait := 100 * time.Millisecond; ; wait = min(2*wait, time.Second) {
		if taken == nil {
			taken, _ = h.take(node) // it is tried again
		}
		if taken != nil {
			h.mark(first)
			select {
			case <-taken.ended:
				taken, wait = nil, 50*time.Millisecond
			case <-h.ctx.Done():
				h.letGo(taken)
				return
			}
		}
		if !pause(h.ctx, wait) {
			return
		}
	}
}

func (h *holder) mark(first chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	select {
	case <-first:
	default:
		close(first)
	}
}

// letGo leaves the lease to its grace if it is this router that goes, and not the client.
func (h *holder) letGo(taken *hold) {
	if h.r.draining.Err() != nil {
		taken.drop()
	} else {
		taken.release()
	}
}

// extendLease has whichever router holds a lease hold it at a node too. With a key, it may name another node: that of the key's first call.
func (r *Router) extendLease(ctx context.Context, who principal.Principal, id, node, key string, full []string) (string, error) {
	if names.CheckSnapshot(id) == nil {
		t := post(who, desk.LeasePath+id+"/nodes", desk.Extension{Node: node, Key: key, Not: full})
		// The first knows of it, unless the nodes have just changed.
		for _, home := range r.leaseHomes(who, id) {
			if at, err := ask[string](ctx, r, home, t); !problem.Is(err, problem.NotFound) && !isSilent(err) {
				return at, err
			}
		}
	}
	return "", problem.New(problem.Conflict, "nobody holds the lease %.140q", id).Next("take the lease first, and keep its connection open")
}
