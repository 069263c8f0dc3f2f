package desk

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

const (
	// grace is how long a lease outlasts a router that went without releasing it. Its client comes back through another.
	grace = 10 * time.Second
	// maxKeys bounds the idempotency keys that one lease remembers.
	maxKeys = 100_000
)

// An Extension asks that a lease be held at another node too. The answer, once it is, is that node's name.
type Extension struct {
	Node string `json:"node"`
	// Key is a create's idempotency key. If that has been sent to a node that is not in Not, the answer is that node instead.
	Key string   `json:"key,omitempty"`
	Not []string `json:"not,omitempty"`
}

type lease struct {
	holders int
	// nodes are those at which it is wanted, and held says at which it is.
	nodes []string
	held  map[string]bool
	keys  map[string]string
	// changed is closed and replaced at each change.
	changed chan struct{}
}

func (d *desk) change(k key, edit func(*lease)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.leases[k]
	if l == nil {
		l = &lease{held: map[string]bool{}, keys: map[string]string{}, changed: make(chan struct{})}
		d.leases[k] = l
	}
	edit(l)
	close(l.changed)
	if l.changed = make(chan struct{}); l.holders == 0 {
		delete(d.leases, k)
	}
}

func (d *desk) hold(w http.ResponseWriter, r *http.Request, k key) {
	held, release := d.take(w, r, k.name)
	if held == nil {
		return
	}
	d.change(k, func(l *lease) { l.holders++ })
	ctx, cancel := context.WithCancel(r.Context())
	defer context.AfterFunc(held, cancel)()
	var announcing sync.WaitGroup
	announcing.Go(func() { d.announce(ctx, w, k) })
	released := readLines(ctx, w, r, func(node string) { d.change(k, func(l *lease) { l.held[node] = true }) })
	cancel()
	announcing.Wait()
	end := func() {
		release()
		d.change(k, func(l *lease) { l.holders-- })
	}
	if released {
		end()
		return
	}
	time.AfterFunc(timeouts.Scale(grace), end)
	panic(http.ErrAbortHandler)
}

func (d *desk) announce(ctx context.Context, w http.ResponseWriter, k key) {
	for told := 0; ; {
		d.mu.Lock()
		nodes, changed := d.leases[k].nodes[told:], d.leases[k].changed
		d.mu.Unlock()
		for _, node := range nodes {
			fmt.Fprintln(w, node)
		}
		told += len(nodes)
		_ = http.NewResponseController(w).Flush() // a router that has gone ends the body
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (d *desk) extend(w http.ResponseWriter, r *http.Request, k key) {
	var req Extension
	if err := daemon.Decode(w, r, &req); err != nil {
		daemon.Refuse(w, err)
		return
	}
	d.change(k, func(l *lease) {
		if first := l.keys[req.Key]; first != "" && !slices.Contains(req.Not, first) {
			req.Node = first
		} else if req.Key != "" && len(l.keys) < maxKeys {
			l.keys[req.Key] = req.Node
		}
		if !slices.Contains(l.nodes, req.Node) {
			l.nodes = append(l.nodes, req.Node)
		}
	})
	daemon.Answer(slog.New(slog.DiscardHandler), w, r, func(ctx context.Context) (string, error) { return req.Node, d.await(ctx, k, req.Node) })
}

func (d *desk) await(ctx context.Context, k key, node string) error {
	ctx, cancel := timeouts.Within(ctx, grace)
	defer cancel()
	for {
		d.mu.Lock()
		l := d.leases[k]
		if l == nil {
			d.mu.Unlock()
			return problem.New(problem.NotFound, "nobody holds the lease here")
		}
		held, changed := l.held[node], l.changed
		if d.mu.Unlock(); held {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return problem.New(problem.Timeout, "the lease could not be taken on the node %s", node).Next("try again; `sbx node ls` shows the nodes")
		}
	}
}

// take holds a lease in the node's own daemon, until release or the end of held. If that is nil, the refusal has been sent.
func (d *desk) take(w http.ResponseWriter, r *http.Request, id string) (held context.Context, release func()) {
	held, release = context.WithCancel(context.WithoutCancel(r.Context()))
	inner, _ := http.NewRequestWithContext(held, http.MethodPost, "/v1/leases/"+url.PathEscape(id), http.NoBody) // the path is escaped
	inner.Header.Set(principal.Header, r.Header.Get(principal.Header))
	reply := &innerReply{header: http.Header{}, taken: make(chan struct{})}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer release()
		defer func() {
			// That is how a proxy says that its reply was cut short.
			if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // it is never wrapped
				panic(p)
			}
		}()
		d.next.ServeHTTP(reply, inner)
	}()
	select {
	case <-reply.taken:
		return held, release
	case <-ended:
	}
	for name, values := range reply.header {
		w.Header()[name] = values
	}
	w.Header().Set("Connection", "close")
	w.WriteHeader(max(reply.status, http.StatusBadRequest))
	_, _ = reply.body.WriteTo(w)
	return nil, nil
}

// An innerReply is the daemon's answer to a lease.
type innerReply struct {
	header http.Header
	status int
	body   bytes.Buffer
	taken  chan struct{}
}

func (i *innerReply) Header() http.Header { return i.header }
func (i *innerReply) Flush()              {}

func (i *innerReply) WriteHeader(status int) {
	if i.status != 0 {
		return
	}
	if i.status = status; status == http.StatusOK {
		close(i.taken)
	}
}

func (i *innerReply) Write(p []byte) (int, error) {
	i.WriteHeader(http.StatusOK)
	return i.body.Write(p)
}
