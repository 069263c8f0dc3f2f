package e2b

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// A record is what makes a workspace a sandbox. A copy that is made with sbx itself has none, and so no key sees it.
type record struct {
	// ID ends with the workspace's. Name is what that was last seen to be called.
	ID   string `json:"id"`
	Name string `json:"name"`

	TemplateID string            `json:"template_id"`
	Alias      string            `json:"alias"`
	Metadata   map[string]string `json:"metadata,omitempty"`
	Network    network           `json:"network,omitzero"`
	Internet   *bool             `json:"internet,omitempty"`

	// Timeout is that of the create, in seconds, and OnTimeout the action on expiry while it runs.
	Timeout    int64  `json:"timeout"`
	OnTimeout  string `json:"on_timeout"`
	AutoResume bool   `json:"auto_resume,omitempty"`
	// Retention is how many seconds it may stay paused. Nil is no limit.
	Retention *int64    `json:"retention,omitempty"`
	PausedAt  time.Time `json:"paused_at,omitzero"`
}

// A sandbox is a record, and its workspace as that was last seen.
type sandbox struct {
	record
	workspace api.Workspace
}

// notFound has the words by which the SDKs know it.
func notFound(id string) error {
	return problem.New(problem.NotFound, "the sandbox %.80q was not found", id)
}

func (s *Server) find(ctx context.Context, id string) (sandbox, error) {
	r, known := s.sandboxes.get(id)
	if !known {
		return sandbox{}, notFound(id)
	}
	w, err := s.Client.Get(ctx, r.Name)
	if err != nil && !failedWith(err, problem.NotFound) {
		return sandbox{}, err
	}
	if s.idOf(w) != id {
		// It has been renamed, or is gone.
		all, err := s.Client.List(ctx)
		if err != nil {
			return sandbox{}, err
		}
		at := slices.IndexFunc(all, func(w api.Workspace) bool { return s.idOf(w) == id })
		if at < 0 {
			return sandbox{}, notFound(id)
		}
		w, r.Name = all[at], all[at].Name
	}
	if box := (sandbox{r, w}); !box.doomed() {
		return box, nil
	}
	return sandbox{}, notFound(id)
}

// inTurn gives work the call's sandbox, which no other call changes meanwhile. Only a kill does not wait.
func (s *Server) inTurn(ctx context.Context, id string, work func(sandbox) error) error {
	release, err := s.turns.take(ctx, "sandbox/"+id)
	if err != nil {
		return err
	}
	defer release()
	box, err := s.find(ctx, id)
	if err != nil {
		return err
	}
	return work(box)
}

func (b sandbox) due() bool {
	return b.workspace.ExpiresAt != nil && !time.Now().Before(*b.workspace.ExpiresAt)
}

// doomed says that its time is up, although the daemon has yet to delete it.
func (b sandbox) doomed() bool { return b.due() && b.workspace.OnExpire == api.ExpireDiscard }

// running is false for a workspace that is stopped, too: a connect boots it.
func (b sandbox) running() bool { return b.workspace.State == api.Running && !b.due() }

func (b sandbox) state() string {
	if b.running() {
		return "running"
	}
	return "paused"
}

func (b sandbox) pausedAt() time.Time {
	if at := b.workspace.ExpiredAt; at != nil {
		return *at
	}
	return cmp.Or(b.PausedAt, b.workspace.CreatedAt)
}

// summary is a sandbox as it is listed.
func (b sandbox) summary() object {
	w := b.workspace
	// Its owner may have turned the TTL off.
	end := time.Now().UTC().Add(units.MaxDuration)
	var deletion *time.Time
	switch {
	case b.running() && w.ExpiresAt != nil:
		end = *w.ExpiresAt
	case !b.running():
		if end = b.pausedAt(); b.Retention != nil {
			deletion = new(end.Add(time.Duration(*b.Retention) * time.Second))
		}
	}
	mounts := []volumeMount{}
	for _, m := range w.Volumes {
		if name, ours := strings.CutPrefix(m.Volume, namePrefix); ours {
			mounts = append(mounts, volumeMount{name, m.Path})
		}
	}
	return object{
		"sandboxID": b.ID, "templateID": b.TemplateID, "alias": b.Alias, "clientID": "sbx", "envdVersion": envd.Version, "state": b.state(),
		// Finer times do not survive the SDKs, which filter by them.
		"startedAt": w.CreatedAt.Truncate(time.Millisecond), "endAt": end.Truncate(time.Millisecond),
		"cpuCount": w.CPUs, "memoryMB": w.MemoryBytes / units.MiB, "diskSizeMB": w.DiskBytes / units.MiB,
		"metadata": orEmpty(b.Metadata), "volumeMounts": mounts, "pausedRetentionSeconds": b.Retention, "expiresAt": deletion,
	}
}

func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

// access is a sandbox with all that is needed to use it.
func (s *Server) access(b sandbox) object {
	o := b.summary()
	if o["envdAccessToken"], o["trafficAccessToken"] = s.Keys.accessToken(b.ID), s.Keys.trafficToken(b.ID); s.Domain != "" {
		o["domain"] = s.Domain
	}
	return o
}

func (s *Server) get(c *call) error {
	box, err := s.find(c.ctx, c.PathValue("id"))
	if err != nil {
		return err
	}
	o, action := s.access(box), "pause"
	if box.OnTimeout == api.ExpireDiscard {
		action = "kill"
	}
	o["lifecycle"], o["network"], o["allowInternetAccess"] = object{"autoResume": box.AutoResume, "onTimeout": action}, box.Network, box.Internet
	if !box.running() {
		o["pauseMode"] = map[bool]string{true: "filesystem", false: "full"}[box.workspace.State == api.Stopped]
	}
	return c.reply(http.StatusOK, o)
}
