package mcp

import (
	"cmp"
	"context"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/pkg/api"
)

// maxListed bounds each list in a result.
const maxListed = 200

type workspace struct {
	Name    string `json:"name"`
	State   string `json:"state" jsonschema:"one that is paused or stopped wakes when it is used"`
	Workdir string `json:"workdir" jsonschema:"where commands and relative paths start; empty means the home directory"`
	Egress  string `json:"egress" jsonschema:"what its network reaches: open, public, allow or none"`
	Parent  string `json:"parent,omitempty"`
}

func (w workspace) text() string {
	text := fmt.Sprintf("workspace %s: %s, workdir %s, egress %s", w.Name, w.State, cmp.Or(w.Workdir, "~"), w.Egress)
	if w.Parent != "" {
		text += ", forked from " + w.Parent
	}
	return text
}

func describe(w api.Workspace) workspace {
	return workspace{w.Name, string(w.State), cmp.Or(w.Labels[workdirLabel], w.Workdir), string(w.Egress), w.Parent}
}

type snapshot struct {
	Name      string    `json:"name"`
	Workspace string    `json:"workspace"`
	CreatedAt time.Time `json:"created_at"`
}

func (s snapshot) text() string {
	return fmt.Sprintf("snapshot %s: of %s, taken at %s", s.Name, s.Workspace, s.CreatedAt.UTC().Format(time.RFC3339))
}

func describeSnapshot(s api.Snapshot) snapshot { return snapshot{s.Name, s.Workspace, s.CreatedAt} }

type listed struct {
	Workspaces []workspace `json:"workspaces"`
	Snapshots  []snapshot  `json:"snapshots"`
	Truncated  bool        `json:"truncated"`
}

func (l listed) text() string {
	var out page
	if out.block(forked{l.Workspaces}.text()); len(l.Workspaces) == 0 {
		out.note("no workspaces; create makes one")
	}
	for _, s := range l.Snapshots {
		out.block(s.text())
	}
	if l.Truncated {
		out.note("only %d of each kind are listed", maxListed)
	}
	return out.String()
}

type target struct {
	Workspace string `json:"workspace" jsonschema:"the workspace's name"`
}

type removed struct {
	Removed string `json:"removed"`
}

func (r removed) text() string { return "removed " + r.Removed }

func (s *server) addLifecycle(protocol *sdk.Server) {
	add(s, protocol, "create", adds, "Make a running workspace, from a template or from a snapshot.", s.create)
	add(s, protocol, "list", reads, "List the workspaces and the snapshots.", s.list)
	add(s, protocol, "snapshot", adds, "Keep a workspace's files and running processes as they are now.", s.snapshot)
	add(s, protocol, "restore", adds, "Take a workspace back to a snapshot. Its present state is first kept as a new snapshot.", s.restore)
	add(s, protocol, "fork", adds, "Make independent copies of a workspace, with its running processes.", s.fork)
	add(s, protocol, "remove", destroys, "Delete a workspace. Its snapshots and forks stay.", s.remove)
	add(s, protocol, "remove_snapshot", destroys, "Delete a snapshot. What was made from it stays.", s.removeSnapshot)
}

func (s *server) list(ctx context.Context, _ struct{}) (listed, error) {
	workspaces, err := s.workspaces(ctx)
	snapshots, snapshotsErr := s.snapshots(ctx)
	out := listed{[]workspace{}, []snapshot{}, max(len(workspaces), len(snapshots)) > maxListed}
	for _, w := range workspaces[:min(len(workspaces), maxListed)] {
		out.Workspaces = append(out.Workspaces, describe(w))
	}
	for _, kept := range snapshots[max(len(snapshots)-maxListed, 0):] {
		out.Snapshots = append(out.Snapshots, describeSnapshot(kept))
	}
	return out, cmp.Or(err, snapshotsErr)
}

func (s *server) snapshot(ctx context.Context, in struct {
	target
	Name string `json:"name,omitempty" jsonschema:"a name for the snapshot"`
}) (snapshot, error) {
	var taken api.Snapshot
	_, err := s.usable(ctx, in.Workspace)
	if err == nil {
		err = s.grow(ctx, 0, 1, func() (err error) {
			taken, err = s.reporting(ctx).Snapshot(ctx, in.Workspace, api.SnapshotRequest{Name: in.Name})
			return err
		})
	}
	return describeSnapshot(taken), err
}

type restored struct {
	Workspace workspace `json:"workspace"`
	Kept      snapshot  `json:"kept" jsonschema:"the state that was replaced"`
}

func (r restored) text() string {
	return r.Workspace.text() + "\nthe state that was replaced is in " + r.Kept.text()
}

func (s *server) restore(ctx context.Context, in struct {
	target
	Snapshot string `json:"snapshot"`
}) (restored, error) {
	var result api.Restored
	_, err := s.usable(ctx, in.Workspace)
	if err == nil {
		_, err = s.usableSnapshot(ctx, in.Snapshot)
	}
	if err == nil {
		err = s.grow(ctx, 0, 1, func() (err error) {
			result, err = s.reporting(ctx).Restore(ctx, in.Workspace, api.RestoreRequest{Snapshot: in.Snapshot})
			return err
		})
	}
	return restored{describe(result.Workspace), describeSnapshot(result.Kept)}, err
}

type forked struct {
	Workspaces []workspace `json:"workspaces"`
}

func (f forked) text() string {
	var out page
	for _, w := range f.Workspaces {
		out.block(w.text())
	}
	return out.String()
}

func (s *server) fork(ctx context.Context, in struct {
	target
	Name  string `json:"name,omitempty" jsonschema:"the copy's name; with count they are NAME-1 to NAME-N"`
	Count int    `json:"count,omitempty"`
}) (out forked, err error) {
	if _, err := s.usable(ctx, in.Workspace); err != nil {
		return out, err
	}
	err = s.grow(ctx, max(in.Count, 1), 0, func() error {
		children, err := s.reporting(ctx).Fork(ctx, in.Workspace, api.ForkRequest{Name: in.Name, Count: in.Count})
		for _, w := range children {
			out.Workspaces = append(out.Workspaces, describe(w))
		}
		return err
	})
	return out, err
}

func (s *server) remove(ctx context.Context, in struct {
	target
	Force bool `json:"force,omitempty" jsonschema:"delete it even if the user's repository in it has uncommitted or unpushed work"`
}) (removed, error) {
	_, err := s.visible(ctx, in.Workspace)
	if err == nil {
		err = s.reporting(ctx).Remove(ctx, in.Workspace, api.RemoveRequest{Force: in.Force})
	}
	return removed{in.Workspace}, err
}

func (s *server) removeSnapshot(ctx context.Context, in struct {
	Snapshot string `json:"snapshot"`
}) (removed, error) {
	_, err := s.visibleSnapshot(ctx, in.Snapshot)
	if err == nil {
		err = s.client.RemoveSnapshot(ctx, in.Snapshot)
	}
	return removed{in.Snapshot}, err
}
