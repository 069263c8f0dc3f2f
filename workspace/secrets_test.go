package workspace

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

// containing has supervisors that carry out a change of policy as a test says.
type containing struct {
	*fakeHost
	contain func(layout.Workspace) error
}

func (c containing) Do(ctx context.Context, dir layout.Workspace, req supervisorapi.Request) error {
	if req.Op == supervisorapi.OpContain {
		return c.contain(dir)
	}
	return c.fakeHost.Do(ctx, dir, req)
}

func TestASecretThatWasGrantedHasItsValue(t *testing.T) {
	publish := func(dir layout.Workspace) error { return os.Rename(dir.NextRecord(), dir.Record()) }
	hung := supervisorapi.Stuck(problem.New(problem.Unavailable, "hung"))
	for name, c := range map[string]struct {
		contain func(h *fakeHost, dir layout.Workspace, interrupt func()) error
		granted bool
	}{
		"Ctrl-C while the supervisor is asked": {func(_ *fakeHost, dir layout.Workspace, interrupt func()) error {
			interrupt()
			return publish(dir)
		}, true},
		"Ctrl-C while it is not running": {func(_ *fakeHost, _ layout.Workspace, interrupt func()) error {
			interrupt()
			return supervisorapi.ErrGone
		}, true},
		"the daemon dies, and the next one sweeps": {func(h *fakeHost, dir layout.Workspace, _ func()) error {
			pins, err := filepath.Glob(filepath.Join(h.home.HeldSecrets(), "*.pin"))
			h.must(errors.Join(err, os.Remove(pins[0])))
			h.manager.sweepSecrets()
			return publish(dir)
		}, true},
		"the supervisor hangs after the change": {func(h *fakeHost, dir layout.Workspace, _ func()) error {
			h.must(publish(dir))
			return hung
		}, true},
		"the supervisor hangs before it": {func(*fakeHost, layout.Workspace, func()) error { return hung }, false},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHost(t)
			h.must(h.operation("create a").run())
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				interrupt := func() {
					cancel()
					synctest.Wait()
				}
				supervisors := containing{h, func(dir layout.Workspace) error { return c.contain(h, dir, interrupt) }}
				h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: fakeDriver{}}}, supervisors)
				_, err := h.manager.ChangeEgress(ctx, "a", api.EgressChange{Secrets: []api.Secret{{Name: "TOKEN", Hosts: []string{"example.test"}, Value: "hunter2"}}})
				interrupt()
				r, readErr := readRecord(h.home.Workspace("a"))
				held, _ := os.ReadDir(h.home.HeldSecrets())
				if readErr != nil || (err == nil) != c.granted || (len(r.Containment.Secrets) == 1) != c.granted || !c.granted && len(held) > 0 {
					t.Fatalf("it gave %v, and left the secrets %v (%v) and the files %v", err, r.Containment.Secrets, readErr, held)
				}
				for _, secret := range r.Containment.Secrets {
					if value, err := secrets.Store(h.home).Value(secret); value != "hunter2" {
						t.Errorf("its value is %q, %v", value, err)
					}
				}
			})
		})
	}
}
