package fileops

import (
	"crypto/rand"
	"io"
	"slices"
	"strings"
	"sync"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

// maxWatches is half of the inotify instances that Linux gives root.
const maxWatches = 64

// Watches holds those that are polled. Nothing says when their clients have gone, so the one that was polled longest ago makes way for a new one.
type Watches struct {
	mu   sync.Mutex
	kept []keptWatch // the latest to be polled is last
}

type keptWatch struct {
	*watch
	id string
}

// Start shows garbage some of what the watch allocates, since it runs while no channel is open.
func (ws *Watches) Start(a Actor, root string, call agentproto.FileCall, garbage io.Writer) (api.Watch, error) {
	w, err := a.watch(root, call, garbage)
	if err != nil {
		return api.Watch{}, err
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.kept) == maxWatches {
		go ws.kept[0].close() // it waits for a read that is under way
		ws.kept = slices.Delete(ws.kept, 0, 1)
	}
	id := strings.ToLower(rand.Text())
	ws.kept = append(ws.kept, keptWatch{w, id})
	return api.Watch{ID: id}, nil
}

// Poll takes the changes so far.
func (ws *Watches) Poll(id string) ([]api.FileEvent, error) {
	w, err := ws.find(id, true)
	if err != nil {
		return nil, err
	}
	return w.take()
}

// Stop ends a watch.
func (ws *Watches) Stop(id string) error {
	w, err := ws.find(id, false)
	if err == nil {
		w.close()
	}
	return err
}

func (ws *Watches) find(id string, keep bool) (*watch, error) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	at := slices.IndexFunc(ws.kept, func(k keptWatch) bool { return k.id == id })
	if at < 0 {
		return nil, problem.New(problem.NotFound, "there is no watch %.40q", id).Next("start another; a stop ends them all, and only the %d last used are kept", maxWatches)
	}
	found := ws.kept[at]
	if ws.kept = slices.Delete(ws.kept, at, at+1); keep {
		ws.kept = append(ws.kept, found)
	}
	return found.watch, nil
}
