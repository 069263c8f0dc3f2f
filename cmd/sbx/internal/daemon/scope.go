package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// To a token that is held to a workspace or a label, all else looks as if it were not there.

func (d *daemon) checkCovered(who principal.Principal, name string) error {
	if !who.Held() {
		return nil
	}
	var labels map[string]string
	if who.Label != "" {
		w, _ := d.workspaces.Get(name) // one that cannot be read has no labels
		labels = w.Labels
	}
	if !who.Covers(name, labels) {
		return names.NoWorkspace(name)
	}
	return nil
}

// endWithLabel cuts a call or a session off if its workspace leaves the token's scope before ctx ends.
func (d *daemon) endWithLabel(ctx context.Context, who principal.Principal, name string, conn net.Conn) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if w, err := d.workspaces.Get(name); err == nil && !coversWorkspace(who, w) && ctx.Err() == nil {
			conn.Close()
			return
		}
	}
}

func coversWorkspace(who principal.Principal, w api.Workspace) bool {
	return who.Covers(w.Name, w.Labels)
}

func coversSnapshot(who principal.Principal, s api.Snapshot) bool {
	return who.Covers(s.Workspace, s.Labels)
}

func coversRemoved(who principal.Principal, w api.RemovedWorkspace) bool {
	return who.Covers(w.Name, w.Labels)
}

func (d *daemon) coversForward(who principal.Principal, f api.Forward) bool {
	return d.checkCovered(who, f.Workspace) == nil
}

func (d *daemon) checkSnapshot(who principal.Principal, name string) error {
	if !who.Held() {
		return nil
	}
	all, err := d.workspaces.Snapshots().List()
	if err == nil && !slices.ContainsFunc(all, func(s api.Snapshot) bool { return s.Name == name && coversSnapshot(who, s) }) {
		err = problem.New(problem.NotFound, "there is no snapshot named %q", name).Next("`sbx snapshot ls` lists them")
	}
	return err
}

// holdCreate puts what a held token makes into its scope, and keeps it from all that the others share.
func (d *daemon) holdCreate(who principal.Principal, req *api.CreateRequest) error {
	if !who.Held() {
		return nil
	}
	req.Name, req.Lease = cmp.Or(req.Name, who.Workspace), leaseOf(who, req.Lease)
	if key, value, held := strings.Cut(who.Label, "="); held {
		labels := map[string]string{key: value}
		maps.Copy(labels, req.Labels)
		req.Labels = labels
	}
	switch {
	case !who.Covers(req.Name, req.Labels):
		return who.Beyond("make a workspace outside that")
	case len(req.Volumes) > 0:
		return who.Beyond("mount a volume")
	case req.Rescue != "":
		return who.Beyond("rescue files")
	case req.From != "":
		if err := d.checkSnapshot(who, req.From); err != nil {
			return err
		}
	}
	return holdSecrets(who, req.Secrets)
}

// holdSecrets refuses a stored secret, which its user can have sent to any host.
func holdSecrets(who principal.Principal, secrets []api.Secret) error {
	if who.Held() && slices.ContainsFunc(secrets, func(s api.Secret) bool { return s.Value == "" }) {
		return who.Beyond("use a stored secret")
	}
	return nil
}

// leaseOf gives each scope leases of its own, since dropping one removes workspaces.
func leaseOf(who principal.Principal, id string) string {
	if !who.Held() || id == "" {
		return id
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", who.Workspace, who.Label, id)))
}

// callerKey tells apart two tokens that have had one name, unless they had the same powers.
func callerKey(who principal.Principal) string {
	if !who.Held() && !who.ReadOnly {
		return who.Token
	}
	return fmt.Sprintf("%s %t %q %q", who.Token, who.ReadOnly, who.Workspace, who.Label)
}

func (d *daemon) fork(ctx context.Context, name string, req api.ForkRequest) ([]api.Workspace, error) {
	// Children have their parent's labels.
	if who := principal.Of(ctx); who.Workspace != "" {
		return nil, who.Beyond("make another")
	}
	return d.workspaces.Fork(ctx, name, req)
}

func (d *daemon) rename(ctx context.Context, name string, req api.RenameRequest) (api.Workspace, error) {
	if who := principal.Of(ctx); who.Workspace != "" {
		return api.Workspace{}, who.Beyond("rename it")
	}
	return d.workspaces.Rename(ctx, name, req)
}

func (d *daemon) set(ctx context.Context, name string, req api.SetRequest) (api.WorkspaceSettings, error) {
	who := principal.Of(ctx)
	key, value, held := strings.Cut(who.Label, "=")
	if next, changed := req.Labels[key]; held && (changed && next != value || !changed && slices.Contains(req.UnsetLabels, key)) {
		return api.WorkspaceSettings{}, who.Beyond("change that label")
	}
	return d.workspaces.Set(ctx, name, req)
}

func (d *daemon) restore(ctx context.Context, name string, req api.RestoreRequest) (api.Restored, error) {
	if err := d.checkSnapshot(principal.Of(ctx), req.Snapshot); err != nil {
		return api.Restored{}, err
	}
	return d.workspaces.Restore(ctx, name, req)
}

func (d *daemon) removeSnapshot(ctx context.Context, name string) (none, error) {
	if err := d.checkSnapshot(principal.Of(ctx), name); err != nil {
		return none{}, err
	}
	return none{}, d.workspaces.Snapshots().Remove(name)
}

func (d *daemon) exportSnapshot(c *call, w io.Writer) error {
	if err := d.checkSnapshot(principal.Of(c.ctx), c.name); err != nil {
		return err
	}
	return d.workspaces.Snapshots().Export(c.ctx, c.name, w)
}

func (d *daemon) undelete(ctx context.Context, which string, req api.UndeleteRequest) (api.Workspace, error) {
	who := principal.Of(ctx)
	if !who.Held() {
		return d.workspaces.Undelete(ctx, which, req)
	}
	all, err := d.workspaces.Removed()
	for _, w := range slices.Backward(all) {
		if (w.Name != which && w.ID != which) || !coversRemoved(who, w) {
			continue
		}
		if !who.Covers(cmp.Or(req.As, w.Name), w.Labels) {
			return api.Workspace{}, who.Beyond("rename it")
		}
		return d.workspaces.Undelete(ctx, w.ID, req)
	}
	return api.Workspace{}, cmp.Or[error](err, problem.New(problem.NotFound, "no removed workspace named %q is kept", which).Next("`sbx undelete` lists those that are"))
}

// eventFilter gives what a held token sees of one stream. What leaves its scope is removed, to it.
func eventFilter(who principal.Principal) func([]api.Event) []api.Event {
	if !who.Held() {
		return func(events []api.Event) []api.Event { return events }
	}
	shown := map[api.EventType]map[string]bool{api.EventWorkspaceRemoved: {}, api.EventSnapshotRemoved: {}}
	return func(events []api.Event) (kept []api.Event) {
		for _, e := range events {
			removal, covered := e.Type, false
			switch e.Type {
			case api.EventWorkspace:
				removal, covered = api.EventWorkspaceRemoved, coversWorkspace(who, *e.Workspace)
			case api.EventSnapshot:
				removal, covered = api.EventSnapshotRemoved, coversSnapshot(who, *e.Snapshot)
			}
			switch {
			case e.Type == api.EventSynced, e.Type == api.EventWorkload && shown[api.EventWorkspaceRemoved][e.Name]:
				kept = append(kept, e)
			case covered:
				shown[removal][e.Name] = true
				kept = append(kept, e)
			case shown[removal][e.Name]:
				delete(shown[removal], e.Name)
				kept = append(kept, api.Event{Type: removal, Time: e.Time, Name: e.Name})
			}
		}
		return kept
	}
}
