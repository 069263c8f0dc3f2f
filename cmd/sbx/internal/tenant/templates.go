package tenant

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"sbx/internal/base/names"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/templates"
)

// Provide has the operator build the default template unless it has, since a tenant's own user may not be able to.
// It lends the tenant that, and the named template if that is a built-in one which the operator has.
// What fails here, the tenant's create tries for itself.
func (s *Store) Provide(ctx context.Context, name, template string) {
	dir := s.home.Tenant(name)
	r, err := s.read(name)
	if err != nil || cmp.Or(template, templates.Default) == templates.Default && templates.HasDefault(dir.Cache()) {
		return
	}
	if _, err := templates.Get(ctx, s.cache, templates.Default); err == nil {
		s.lendTemplates(dir, r, func(builtIn string) bool { return builtIn == template })
	}
}

// MayUseQuota is false for a tenant that has nothing which a quota counts. It asks no daemon.
func (s *Store) MayUseQuota(name string) bool {
	dir := s.home.Tenant(name)
	// The guest of a build is in the scratch directory.
	return workIn(dir.Home()) != "" || count(dir.Home().Scratch()) > 0 ||
		slices.ContainsFunc(templates.List(dir.Cache()), func(t api.Template) bool { return t.Kind == "built" })
}

// templateOf gives what a create or a build starts from, unless that is plainly no template or the request plainly wrong.
func templateOf(r *http.Request, body []byte) (template string, ok bool) {
	if r.Method != http.MethodPost || r.URL.Path != "/v1/workspaces" && r.URL.Path != "/v1/templates" {
		return "", false
	}
	var req struct{ Name, From, Image, Template string }
	_ = json.Unmarshal(body, &req) // the daemon complains
	return req.Template, req.From+req.Image == "" && (req.Name == "" || names.CheckSnapshot(req.Name) == nil)
}

// lendingIsFree reports whether links will do, and nothing has to be copied.
func (s *Store) lendingIsFree() bool {
	var cache, home syscall.Stat_t
	return syscall.Stat(s.cache.Templates(), &cache) == nil && syscall.Stat(s.home.Tenants(), &home) == nil && cache.Dev == home.Dev
}

// provideFor is Provide that shows a build's steps to a client who takes lines. It gives the writer for the rest of the reply.
func (s *Store) provideFor(w http.ResponseWriter, r *http.Request, name, template string) http.ResponseWriter {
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
	}), name, template)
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
func (s *Store) lendTemplates(dir layout.Tenant, r record, wanted func(name string) bool) {
	// What fails here only costs the tenant a build.
	root, err := os.OpenRoot(string(dir))
	if err != nil {
		return
	}
	defer root.Close()
	theirs, _ := filepath.Rel(string(dir), dir.Cache().Templates())
	for _, lent := range templates.BuiltInFiles(s.cache, wanted) {
		from, to := filepath.Join(s.cache.Templates(), lent), filepath.Join(theirs, lent)
		// A directory never changes. A file gives a name, which the operator may have moved to a newer build.
		ours, err := os.Stat(from)
		if had, missing := root.Lstat(to); err != nil || missing == nil && (ours.IsDir() || had.ModTime().After(ours.ModTime())) || r.makeDirs(root, filepath.Dir(to)) != nil {
			continue
		}
		scratch, err := os.MkdirTemp(string(dir), ".lent-")
		if err != nil {
			return
		}
		if r.lend(from, filepath.Join(scratch, "next")) == nil {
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
