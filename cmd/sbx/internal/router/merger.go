package router

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/principal"
	"sbx/pkg/api"
)

// lagLimit is how long a workspace that its node has dropped is believed on the word of its object, whose watched copy may be behind.
const lagLimit = 5 * time.Second

// A merger makes one event stream of those of the nodes. It keeps what each node has and what the client was told, and tells the difference.
type merger struct {
	cluster *cluster.Cluster
	who     principal.Principal
	nodes   map[string]*nodeState

	workspaces map[string]api.Workspace
	snapshots  map[string]api.Snapshot
	// dropped has the time since which a workspace that the client knows has been on no node.
	dropped map[string]time.Time
	// stale says that more has changed than single events have told.
	stale, synced bool
	out           []api.Event
}

type nodeState struct {
	// heard is set by its first news, and up while its stream lasts. A node that is gone is not waited for.
	heard, up, gone bool
	workspaces      map[string]api.Workspace
	snapshots       map[string]api.Snapshot
}

func newMerger(c *cluster.Cluster, who principal.Principal) *merger {
	return &merger{
		cluster: c, who: who, nodes: map[string]*nodeState{}, stale: true,
		workspaces: map[string]api.Workspace{}, snapshots: map[string]api.Snapshot{}, dropped: map[string]time.Time{},
	}
}

// members gives the nodes that are new to it.
func (m *merger) members(nodes []cluster.Node) (joined []string) {
	present := map[string]bool{}
	for _, n := range nodes {
		if present[n.Name] = !n.Lost; m.nodes[n.Name] == nil {
			m.nodes[n.Name], joined = new(nodeState), append(joined, n.Name)
		}
	}
	for name, n := range m.nodes {
		if gone := !present[name] && !n.up; gone != n.gone {
			n.gone, m.stale = gone, true
		}
	}
	return joined
}

func (m *merger) hear(n news) {
	node := m.nodes[n.node]
	if n.event != nil {
		node.apply(*n.event)
		m.tell(n.node, *n.event)
		return
	}
	if node.heard && !node.up && n.state == nil {
		return
	}
	if node.heard, node.up = true, n.state != nil; node.up {
		node.gone, node.workspaces, node.snapshots = false, map[string]api.Workspace{}, map[string]api.Snapshot{}
	}
	for _, e := range n.state {
		node.apply(e)
	}
	m.stale = true
	m.sweep(false)
	for _, e := range n.state {
		if e.Type == api.EventWorkload {
			m.out = append(m.out, e)
		}
	}
}

func (n *nodeState) apply(e api.Event) {
	switch {
	case e.Type == api.EventWorkspace && e.Workspace != nil:
		n.workspaces[e.Name] = *e.Workspace
	case e.Type == api.EventWorkspaceRemoved:
		delete(n.workspaces, e.Name)
	case e.Type == api.EventSnapshot && e.Snapshot != nil:
		n.snapshots[e.Name] = *e.Snapshot
	case e.Type == api.EventSnapshotRemoved:
		delete(n.snapshots, e.Name)
	}
}

func (m *merger) tell(node string, e api.Event) {
	switch {
	case e.Type == api.EventWorkload && (!m.synced || m.workspaces[e.Name].Node == node):
		m.out = append(m.out, e)
	case !m.synced || e.Type == api.EventWorkload:
	case e.Type == api.EventWorkspace, e.Type == api.EventWorkspaceRemoved:
		m.settleWorkspace(e.Name)
	case e.Type == api.EventSnapshot, e.Type == api.EventSnapshotRemoved:
		m.settleSnapshot(e.Name)
	default:
		m.out = append(m.out, e)
	}
}

// sweep looks at every name, once each node has answered or failed.
func (m *merger) sweep(objectsChanged bool) {
	for _, n := range m.nodes {
		if !m.synced && !n.heard && !n.gone {
			return
		}
	}
	if !m.stale && !objectsChanged && len(m.dropped) == 0 {
		return
	}
	workloads := m.out
	if !m.synced {
		m.out = nil
	}
	workspaces, snapshots := slices.Collect(maps.Keys(m.workspaces)), slices.Collect(maps.Keys(m.snapshots))
	for _, n := range m.nodes {
		workspaces, snapshots = slices.AppendSeq(workspaces, maps.Keys(n.workspaces)), slices.AppendSeq(snapshots, maps.Keys(n.snapshots))
	}
	for _, o := range m.cluster.Workspaces.List() {
		if tenant, name := o.Names(); tenant == m.who.Tenant {
			workspaces = append(workspaces, name)
		}
	}
	slices.Sort(snapshots)
	for _, name := range slices.Compact(snapshots) {
		m.settleSnapshot(name)
	}
	slices.Sort(workspaces)
	for _, name := range slices.Compact(workspaces) {
		m.settleWorkspace(name)
	}
	if m.stale = false; !m.synced {
		m.synced, m.out = true, append(m.out, workloads...)
		m.add(api.Event{Type: api.EventSynced})
	}
}

func (m *merger) settleWorkspace(name string) {
	before, told := m.workspaces[name]
	now, exists := m.present(name)
	if told && (!exists || before.ID != now.ID && before.ID != "" && now.ID != "") {
		delete(m.workspaces, name)
		m.add(api.Event{Type: api.EventWorkspaceRemoved, Name: name})
	}
	if exists && !reflect.DeepEqual(before, now) {
		m.workspaces[name] = now
		m.add(api.Event{Type: api.EventWorkspace, Name: name, Workspace: &now})
	}
}

// present gives what the client should know of a workspace. While it has an object, it has not been removed, wherever it is.
func (m *merger) present(name string) (now api.Workspace, exists bool) {
	o := m.cluster.Workspaces.Get(cluster.WorkspaceName(m.who.Tenant, name))
	since, wasDropped := m.dropped[name]
	delete(m.dropped, name)
	for node, n := range m.nodes {
		w, has := n.workspaces[name]
		if !has || n.gone || m.cluster.Stale(m.who.Tenant, node, w) || exists && (o == nil && node > now.Node || o != nil && o.Node() != node) {
			continue
		}
		if now, exists = w, true; !n.up {
			now.Problem = "its node " + node + " does not answer"
		}
		now.Node = node
	}
	if exists || o == nil || o.Status.ID == "" {
		return now, exists
	}
	before, told := m.workspaces[name]
	if holder := m.nodes[o.Node()]; o.Status.Move == nil && holder != nil && (holder.up || !holder.heard) {
		if !wasDropped {
			since = time.Now()
		}
		if told = told && before.ID == o.Status.ID && time.Since(since) < lagLimit; told {
			m.dropped[name] = since
		}
		return before, told
	}
	if !told || before.ID != o.Status.ID {
		return fromObject(o), m.who.Covers(name, labelsOf(o))
	}
	before.Node, before.State, before.Problem, before.Activity = o.Node(), stateOf(o), absence(o), nil
	return before, true
}

func (m *merger) settleSnapshot(name string) {
	var now api.Snapshot
	for _, n := range m.nodes {
		if s, has := n.snapshots[name]; has && !n.gone && (now.Name == "" || s.CreatedAt.After(now.CreatedAt)) {
			now = s
		}
	}
	switch before, told := m.snapshots[name]; {
	case now.Name == "" && told:
		delete(m.snapshots, name)
		m.add(api.Event{Type: api.EventSnapshotRemoved, Name: name})
	case now.Name == "" || told && m.stillHeld(before) && !now.CreatedAt.After(before.CreatedAt):
	default:
		m.snapshots[name] = now
		m.add(api.Event{Type: api.EventSnapshot, Name: name, Snapshot: &now})
	}
}

// stillHeld keeps copies that differ in some detail from taking turns.
func (m *merger) stillHeld(s api.Snapshot) bool {
	for _, n := range m.nodes {
		if !n.gone && reflect.DeepEqual(n.snapshots[s.Name], s) {
			return true
		}
	}
	return false
}

func (m *merger) add(e api.Event) {
	e.Time = time.Now().UTC()
	m.out = append(m.out, e)
}

// take gives what is to be sent.
func (m *merger) take() (events []api.Event) {
	if m.synced {
		events, m.out = m.out, nil
	}
	return events
}
