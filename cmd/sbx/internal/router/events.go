package router

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"time"

	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

const eventStep = 200 * time.Millisecond

// news is from one node's stream: its whole state, a change, or with neither its silence.
type news struct {
	node  string
	state []api.Event
	event *api.Event
}

func (r *Router) watchEvents(c *call) {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	defer context.AfterFunc(r.draining, func() {
		// A reader that has stopped must not keep the router from going.
		_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		cancel()
	})()
	c.w.Header().Set("Content-Type", sessionproto.StreamType)
	m, heard, t := newMerger(r.cluster, c.who), make(chan news, 64), c.trip()
	var changes uint64
	for tick, sweep := time.Tick(eventStep), true; ; {
		if sweep {
			joined := m.members(r.cluster.Nodes())
			for _, node := range joined {
				go r.listenTo(ctx, node, t, heard)
			}
			now := r.objectChanges.Load()
			m.sweep(now != changes)
			changes = now
		}
		if len(heard) == 0 || sweep {
			if writeEvents(flushing{c.w}, m.take()) != nil {
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
			sweep = true
		case n := <-heard:
			m.hear(n)
			sweep = false
		}
	}
}

func writeEvents(w io.Writer, events []api.Event) error {
	if len(events) == 0 {
		return nil
	}
	var text bytes.Buffer
	for _, e := range events {
		if err := json.NewEncoder(&text).Encode(e); err != nil {
			return err
		}
	}
	_, err := text.WriteTo(w)
	return err
}

// listenTo follows a node's events until ctx ends, through any breaks.
func (r *Router) listenTo(ctx context.Context, node string, t trip, heard chan<- news) {
	tell := func(n news) {
		n.node = node
		select {
		case heard <- n:
		case <-ctx.Done():
		}
	}
	for {
		if n, known := r.cluster.Node(node); known && r.worthAsking(n) == nil {
			if reply, err := r.send(ctx, node, t); err == nil {
				if reply.StatusCode == http.StatusOK {
					readEvents(reply.Body, tell)
				}
				reply.Body.Close()
			}
		}
		if tell(news{}); !pause(ctx, 2*eventStep) {
			return
		}
	}
}

func readEvents(from io.Reader, tell func(news)) {
	state := []api.Event{}
	for e, err := range lines[api.Event](from) {
		switch {
		case err != nil:
			return
		case state == nil:
			tell(news{event: &e})
		case e.Type == api.EventSynced:
			tell(news{state: state})
			state = nil
		default:
			state = append(state, e)
		}
	}
}

// lines reads JSON values. The last pair has the error that ended them.
func lines[T any](from io.Reader) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for decoder := json.NewDecoder(from); ; {
			var value T
			if err := decoder.Decode(&value); !yield(value, err) || err != nil {
				return
			}
		}
	}
}
