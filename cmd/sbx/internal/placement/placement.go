// Package placement chooses the node for a workspace.
//
// A choice is a guess from reports that are seconds old. The node admits or refuses, and the caller then chooses again.
package placement

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/units"
)

const (
	// samples keeps routers that see the same reports from all choosing the same node.
	samples = 3
	// usualMemory is what a guest is taken to need if nothing says.
	usualMemory = 256 * units.MiB
	// refusalLasts is how long a node that had no room comes last.
	refusalLasts = 5 * time.Second
	// maxLayers bounds what is remembered of who has which layers.
	maxLayers = 4096
)

// These are added to a node's load, which is 0 when it is empty and about 1 when it is full.
const (
	lacksLayers = 0.3
	otherCPU    = 10
	looksFull   = 100
)

// A Want is what is known of a workspace that is to be placed. Every field may be left out.
type Want struct {
	// MemoryBytes is what it is expected to use.
	MemoryBytes int64
	// Has names nodes that have its layers. Layers stands for them, as in [Placer.Took].
	Has    []string
	Layers string
	// CPUModel and Runtime are those that its saved memory fits.
	CPUModel, Runtime string
	// Key makes the choice the same on every router, for as long as the nodes are.
	Key string
	// Not names the nodes that have been tried.
	Not []string
}

// A Placer remembers what it has sent where since the nodes last reported.
type Placer struct {
	mu     sync.Mutex
	sent   map[string]*sent
	layers map[string][]string
}

type sent struct {
	// heard is the report that does not count them yet.
	heard   time.Time
	guests  int
	bytes   int64
	refused time.Time
}

// New gives a placer that has sent nothing.
func New() *Placer { return &Placer{sent: map[string]*sent{}, layers: map[string][]string{}} }

// Choose takes the best of a few nodes, and counts the workspace as being there. It fails only if no node takes work.
func (p *Placer) Choose(nodes []cluster.Node, want Want) (cluster.Node, bool) {
	var open []*cluster.Node
	for i := range nodes {
		if n := &nodes[i]; n.Live && !n.Draining && !slices.Contains(want.Not, n.Name) {
			open = append(open, n)
		}
	}
	if len(open) == 0 {
		return cluster.Node{}, false
	}
	if want.MemoryBytes <= 0 {
		want.MemoryBytes = usualMemory
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	best := p.best(open, want)
	s := p.sentTo(best)
	s.guests, s.bytes = s.guests+1, s.bytes+want.MemoryBytes
	return *best, true
}

func (p *Placer) best(open []*cluster.Node, want Want) (best *cluster.Node) {
	fitting := only(open, func(n *cluster.Node) bool { return fits(n, want) })
	if want.Key != "" {
		if len(fitting) > 0 {
			open = fitting
		}
		return slices.MinFunc(open, func(a, b *cluster.Node) int { return compareFor(want.Key, a.Name, b.Name) })
	}
	has := func(n *cluster.Node) bool {
		return slices.Contains(want.Has, n.Name) || slices.Contains(p.layers[want.Layers], n.Name)
	}
	var least float64
	consider := func(nodes []*cluster.Node) {
		for _, n := range nodes {
			cost := p.load(n, want.MemoryBytes)
			if !has(n) {
				cost += lacksLayers
			}
			if !fits(n, want) {
				cost += otherCPU
			}
			if best == nil || cost < least {
				best, least = n, cost
			}
		}
	}
	consider(sample(only(fitting, has)))
	consider(sample(fitting))
	if best == nil || least >= looksFull {
		consider(open)
	}
	return best
}

func fits(n *cluster.Node, want Want) bool {
	return (want.CPUModel == "" || want.CPUModel == n.CPUModel) && (want.Runtime == "" || want.Runtime == n.Runtime)
}

// load is the share of memory in use, and a tenth for each guest that a CPU has.
func (p *Placer) load(n *cluster.Node, more int64) float64 {
	s := p.sentTo(n)
	free := n.FreeMemoryBytes - s.bytes - more
	load := 1 - float64(free)/float64(max(n.MemoryBytes, 1)) + float64(n.Running+s.guests)/float64(10*max(n.CPUs, 1))
	if free < 0 || n.FreeDiskBytes < more || time.Since(s.refused) < refusalLasts {
		load += looksFull
	}
	return load
}

func (p *Placer) sentTo(n *cluster.Node) *sent {
	s := p.sent[n.Name]
	if s == nil {
		s = new(sent)
		p.sent[n.Name] = s
	}
	if !s.heard.Equal(n.Heard) {
		s.heard, s.guests, s.bytes = n.Heard, 0, 0
	}
	return s
}

// Refused notes that a node had no room.
func (p *Placer) Refused(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.sent[node]; s != nil {
		s.refused = time.Now()
	}
}

// Took notes that a node has made a workspace from layers, and so has them.
func (p *Placer) Took(node, layers string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if layers == "" || slices.Contains(p.layers[layers], node) {
		return
	}
	if len(p.layers) >= maxLayers {
		clear(p.layers)
	}
	p.layers[layers] = append(p.layers[layers], node)
}

func only(nodes []*cluster.Node, wanted func(*cluster.Node) bool) (some []*cluster.Node) {
	for _, n := range nodes {
		if wanted(n) {
			some = append(some, n)
		}
	}
	return some
}

// sample reorders nodes.
func sample(nodes []*cluster.Node) []*cluster.Node {
	count := min(samples, len(nodes))
	for i := range count {
		j := i + rand.IntN(len(nodes)-i)
		nodes[i], nodes[j] = nodes[j], nodes[i]
	}
	return nodes[:count]
}
