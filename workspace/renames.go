package workspace

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/state/audit"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/snapshot"
	"sbx/sshgw"
)

// maxRenames is how many earlier names are remembered.
const maxRenames = 16

// renames are those of one workspace, oldest first. A new one is stored before the directory
// moves, so it has happened only if the directory has its name, and there is nothing to undo.
type renames struct {
	All []renaming `json:"renames"`
	// Unfinished says that what is kept outside the directory may not have followed the last.
	Unfinished bool `json:"unfinished,omitempty"`
}

type renaming struct {
	From string    `json:"from"`
	To   string    `json:"to"`
	At   time.Time `json:"at"`
}

// renames takes a damaged file for none: the workspace is whole without it.
func (w *workspace) renames() (r renames) {
	if durable.ReadRecord(w.dir.Renames(), format, &r) != nil || len(r.All) == 0 {
		return renames{}
	}
	if r.Unfinished && r.last().To != w.name {
		return renames{All: r.All[:len(r.All)-1]}
	}
	return r
}

func (r renames) write(dir layout.Workspace) error {
	return durable.WriteRecord(dir.Renames(), format, r)
}

func (r renames) adding(next renaming) renames {
	return renames{All: append(r.All[max(len(r.All)+1-maxRenames, 0):], next), Unfinished: true}
}

func (r renames) last() (none renaming) {
	if len(r.All) == 0 {
		return none
	}
	return r.All[len(r.All)-1]
}

func (r renaming) event() api.AuditEvent {
	return api.AuditEvent{Time: r.At, Kind: api.AuditRenamed, Target: r.To, Detail: "from " + r.From}
}

// tenancy tells the workspace from the others that have had the name which it has after these renames.
func (w *workspace) tenancy(r renames) audit.Tenant {
	return audit.Tenant{ID: w.record.ID, Since: cmp.Or(r.last().At, w.record.CreatedAt)}
}

// finishRename has all that is kept outside a workspace's directory follow its last rename, unless
// it has. The caller has the workspace's lock. Each step can be repeated, also once another has the old name.
func (s *stateDir) finishRename(w *workspace) error {
	history := w.renames()
	if !history.Unfinished {
		return nil
	}
	// Until the move is durable, a power cut could bring the old name back.
	if err := cmp.Or(durable.Sync(s.home.Workspaces()), fault.At("renamed")); err != nil {
		return err
	}
	last, tenant := history.last(), w.tenancy(renames{All: history.All[:len(history.All)-1]})
	// Older records have only a name, which was this workspace's for a time.
	meant := func(id, name string, at time.Time) bool {
		return id == w.record.ID || id == "" && name == last.From && !at.Before(tenant.Since) && !at.After(last.At)
	}
	err := errors.Join(
		s.grants.Rename(last.From, last.To, last.At),
		s.carryAudit(w, tenant, last),
		s.tellForks(parent{w.record.ID, w.name}, meant),
		s.snapshots.Reassign(w.record.ID, w.name, func(o snapshot.Origin, at time.Time) bool {
			return meant(cmp.Or(o.WorkspaceID, o.CheckpointOf), o.Workspace, at)
		}),
	)
	if err != nil {
		return err
	}
	history.Unfinished = false
	return history.write(w.dir)
}

// carryAudit leaves the old name's log to expire as after a removal.
func (s *stateDir) carryAudit(w *workspace, tenant audit.Tenant, r renaming) error {
	old := s.audit(r.From)
	if err := old.Carry(tenant, r.event(), s.audit(r.To)); err != nil || !old.Exists() {
		return err
	}
	return old.Keep(time.Duration(w.record.Containment.AuditKeepMS) * time.Millisecond)
}

// A parent is the workspace that another was forked from.
type parent struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func (w *workspace) parent() parent {
	var renamed parent
	if w.record.Parent != "" && durable.ReadRecord(w.dir.Parent(), format, &renamed) == nil {
		return renamed
	}
	return parent{w.record.ParentID, w.record.Parent}
}

// tellForks also tells those that can be undeleted.
func (s *stateDir) tellForks(now parent, meant func(id, name string, forkedAt time.Time) bool) error {
	s.moving.RLock()
	defer s.moving.RUnlock()
	tell := func(dir layout.Workspace) error {
		child := &workspace{dir: dir}
		child.record, _ = readRecord(dir) // a broken one has no parent to show
		if before := child.parent(); before == now || !meant(before.ID, before.Name, child.record.CreatedAt) {
			return nil
		}
		err := durable.WriteRecord(dir.Parent(), format, now)
		if _, gone := os.Lstat(string(dir)); errors.Is(gone, os.ErrNotExist) {
			return nil
		}
		return err
	}
	all, err := s.names()
	for _, name := range all {
		err = errors.Join(err, tell(s.home.Workspace(name)))
	}
	removed, unlisted := s.removedWorkspaces()
	for _, k := range removed {
		err = errors.Join(err, tell(s.home.RemovedWorkspace(k.id())))
	}
	return errors.Join(err, unlisted)
}

// noteRenames makes a workspace's earlier names known to [stateDir.RenamedFrom].
func (s *stateDir) noteRenames(name string) renames {
	history := (&workspace{name: name, dir: s.home.Workspace(name)}).renames()
	if len(history.All) > 0 {
		s.renamed.Store(name, history)
	}
	return history
}

// finishRenames is the recovery of renames that were cut short after their commit.
func (s *stateDir) finishRenames(ctx context.Context) error {
	all, err := s.names()
	for _, name := range all {
		if s.locks.busy(name) || !s.noteRenames(name).Unfinished {
			continue
		}
		err = errors.Join(err, s.withLock(ctx, name, func(_ context.Context, w *workspace) error { return s.finishRename(w) }))
	}
	return err
}

// RenamedFrom gives the present names of the workspaces that have given up this one, the last to do so first. It reads no file.
func (s *stateDir) RenamedFrom(name string) (now []string) {
	leftAt := map[string]time.Time{}
	s.renamed.Range(func(present, history any) bool {
		for _, r := range history.(renames).All {
			if r.From == name && present != name {
				leftAt[present.(string)] = r.At
			}
		}
		return true
	})
	for present := range leftAt {
		now = append(now, present)
	}
	slices.SortFunc(now, func(a, b string) int { return leftAt[b].Compare(leftAt[a]) })
	return now
}

// Grants are the keys that may log in over TCP. They name workspaces, so a rename changes them.
func (s *stateDir) Grants() *sshgw.Grants { return s.grants }
