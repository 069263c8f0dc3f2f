package workspace

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"sbx/internal/sys/portforward"
	"sbx/pkg/api"
)

// A forwarder has the forwards of one workspace.
type forwarder struct {
	// ctx ends when it has none left.
	ctx context.Context
	end context.CancelFunc

	mu        sync.Mutex
	name      string
	ports     *portforward.Set
	auditedAt map[int]time.Time
}

// forwarders has them by the workspace's name. Only the holder of that name's lock adds or takes one.
type forwarders struct {
	mu     sync.Mutex
	byName map[string]*forwarder
}

func (all *forwarders) get(name string) *forwarder {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name]
}

func (all *forwarders) list() []*forwarder {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.byName))
}

func (all *forwarders) put(name string, f *forwarder) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName == nil {
		all.byName = map[string]*forwarder{}
	}
	all.byName[name] = f
}

func (all *forwarders) take(name string) *forwarder {
	all.mu.Lock()
	defer all.mu.Unlock()
	defer delete(all.byName, name)
	return all.byName[name]
}

// end frees the ports of a workspace, and leaves what is stored.
func (all *forwarders) end(name string) {
	if f := all.take(name); f != nil {
		f.close()
	}
}

func (f *forwarder) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end()
	f.ports.Close()
}

func (f *forwarder) workspace() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.name
}

// dueForAudit is true about once a minute, as one web page can take hundreds of connections.
func (f *forwarder) dueForAudit(port int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.auditedAt[port]) < time.Minute {
		return false
	}
	f.auditedAt[port] = time.Now()
	return true
}

func (f *forwarder) describe() []api.Forward {
	f.mu.Lock()
	defer f.mu.Unlock()
	return leadingTo(f.name, f.ports.List())
}

func leadingTo(name string, forwards []api.Forward) []api.Forward {
	named := []api.Forward{}
	for _, f := range forwards {
		f.Workspace = name
		named = append(named, f)
	}
	return named
}
