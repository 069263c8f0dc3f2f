package tui

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/envvar"
	"sbx/pkg/api"
)

// maxIndent keeps a long line of forks from pushing the names out of their column.
const maxIndent = 4

// An id tells a workspace from a snapshot of the same name.
type id struct {
	name       string
	isSnapshot bool
}

// A row is a workspace or a snapshot.
type row struct {
	id
	workspace *api.Workspace
	snapshot  *api.Snapshot
	created   time.Time
	parent    id
	// branches is the drawing of the tree before its name.
	branches string
}

func workspaceRow(w *api.Workspace) row {
	r := row{id: id{name: w.Name}, workspace: w, created: w.CreatedAt, parent: id{name: w.Parent}}
	if w.Snapshot != "" {
		r.parent = id{w.Snapshot, true}
	}
	return r
}

func snapshotRow(s *api.Snapshot) row {
	return row{id: id{s.Name, true}, snapshot: s, created: s.CreatedAt, parent: id{name: s.Workspace}}
}

// matches wants each word somewhere in what describes the row.
func (r row) matches(words []string) bool {
	if len(words) == 0 {
		return true
	}
	about := []string{r.name, r.state(), r.checkout()}
	if w := r.workspace; w != nil {
		about = slices.Concat(about, []string{string(w.State), w.Isolation, w.Driver, w.Template, w.Repo}, envvar.List(w.Labels))
	} else {
		about = append(about, r.snapshot.Workspace, r.snapshot.Repo)
	}
	text := strings.ToLower(strings.Join(about, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// arrange gives the rows that match the filter: the workspaces by name, or
// the tree of workspaces and snapshots.
func arrange(w world, filter string, tree bool) []row {
	var all []row
	for _, workspace := range w.workspaces {
		all = append(all, workspaceRow(workspace))
	}
	if tree {
		for _, snapshot := range w.snapshots {
			all = append(all, snapshotRow(snapshot))
		}
	}
	words := strings.Fields(strings.ToLower(filter))
	all = slices.DeleteFunc(all, func(r row) bool { return !r.matches(words) })
	slices.SortFunc(all, func(a, b row) int {
		switch {
		case a.isSnapshot && b.isSnapshot:
			return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.name, b.name))
		case a.isSnapshot:
			return 1
		case b.isSnapshot:
			return -1
		}
		return compareNames(a.name, b.name)
	})
	if !tree {
		return all
	}
	return grow(all)
}

// compareNames puts try-2 before try-10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func grow(all []row) (rows []row) {
	created := map[id]time.Time{}
	for _, r := range all {
		created[r.id] = r.created
	}
	children := map[id][]row{}
	for _, r := range all {
		// A namesake of the parent that is younger than the child is someone else. This also rules out cycles.
		if at, shown := created[r.parent]; !shown || !at.Before(r.created) {
			r.parent = id{}
		}
		children[r.parent] = append(children[r.parent], r)
	}
	var add func(parent id, indent string, depth int)
	add = func(parent id, indent string, depth int) {
		for i, r := range children[parent] {
			own, below := "├ ", "│ "
			if i == len(children[parent])-1 {
				own, below = "└ ", "  "
			}
			switch {
			case depth == 0:
				own, below = "", ""
			case depth > maxIndent:
				own, below = "… ", ""
			case depth == maxIndent:
				below = ""
			}
			r.branches = indent + own
			rows = append(rows, r)
			add(r.id, indent+below, depth+1)
		}
	}
	add(id{}, "", 0)
	return rows
}
