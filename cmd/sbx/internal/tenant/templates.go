package tenant

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/templates"
)

// Provide has the operator build the default template unless it has, and lends that to the tenant,
// whose own user may not be able to. If this fails, the tenant's first create tries for itself.
func (s *Store) Provide(ctx context.Context, name string) {
	dir := s.home.Tenant(name)
	r, err := s.read(name)
	if err != nil || templates.HasDefault(dir.Cache()) {
		return
	}
	if _, err := templates.Get(ctx, s.cache, templates.Default); err == nil {
		s.lendTemplates(dir, r)
	}
}

// mayNeedDefault holds for a create or a build that is not plainly of something else, or plainly wrong.
func mayNeedDefault(r *http.Request, body []byte) bool {
	if r.Method != http.MethodPost || r.URL.Path != "/v1/workspaces" && r.URL.Path != "/v1/templates" {
		return false
	}
	var req struct{ Name, From, Image string }
	_ = json.Unmarshal(body, &req) // the daemon complains
	return req.From+req.Image == "" && (req.Name == "" || names.CheckSnapshot(req.Name) == nil)
}

// provideFor is Provide that shows a build's steps to a client who takes lines. It gives the writer for the rest of the reply.
func (s *Store) provideFor(w http.ResponseWriter, r *http.Request, p principal.Principal) http.ResponseWriter {
	var mu sync.Mutex
	rest, last, over := w, "", r.Header.Get("Accept") != sessionproto.StreamType
	s.Provide(progress.With(r.Context(), func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		// The build's output and its log are the operator's.
		if over || e.Step == "" || e.Step == last {
			return
		}
		rest, last = begun{w}, e.Step
		w.Header().Set("Content-Type", sessionproto.StreamType)
		_ = json.NewEncoder(w).Encode(sessionproto.Line[struct{}]{Progress: &api.Progress{Step: e.Step}}) // a failure cancels the request
		_ = http.NewResponseController(w).Flush()
	}), p.Tenant)
	mu.Lock()
	defer mu.Unlock()
	over = true
	return rest
}

// begun is a reply in lines whose status has gone out. The body of a failure is a line too.
type begun struct{ http.ResponseWriter }

func (begun) WriteHeader(int)               {}
func (b begun) Unwrap() http.ResponseWriter { return b.ResponseWriter }

// lendTemplates gives a tenant's cache the built-in templates that the operator has and it lacks.
// The large files are links that stay the operator's, so a tenant with a user of its own cannot change them.
func (s *Store) lendTemplates(dir layout.Tenant, r record) {
	// What fails here only costs the tenant a build.
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return
	}
	defer root.Close()
	theirs, _ := filepath.Rel(string(dir), dir.Cache().Templates())
	for _, lent := range templates.BuiltInFiles(s.cache) {
		to := filepath.Join(theirs, lent)
		if _, err := root.Lstat(to); err == nil || r.makeDirs(root, filepath.Dir(to)) != nil {
			continue
		}
		scratch, err := os.MkdirTemp(string(dir), ".lent-")
		if err != nil {
			return
		}
		if r.lend(filepath.Join(s.cache.Templates(), lent), filepath.Join(scratch, "next")) == nil {
			_ = root.Rename(filepath.Join(filepath.Base(scratch), "next"), to)
		}
		_ = os.RemoveAll(scratch)
	}
}

// lend links what never changes, and copies the records.
func (r record) lend(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.Mode() == 0o444:
		return durable.Share(from, to)
	case !info.IsDir():
		return errors.Join(durable.Copy(from, to), durable.Sync(to), r.give(to))
	}
	entries, err := os.ReadDir(from)
	err = errors.Join(err, os.Mkdir(to, 0o700))
	for _, e := range entries {
		err = errors.Join(err, r.lend(filepath.Join(from, e.Name()), filepath.Join(to, e.Name())))
	}
	return errors.Join(err, r.give(to))
}
