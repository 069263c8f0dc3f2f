package workspace

import (
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"sbx/internal/base/fault"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

// What can happen at a step.
const (
	failure        = "a failure"
	killDaemon     = "a kill of the daemon"
	killSupervisor = "a kill of the supervisor"
	killAll        = "a kill of every process"
)

var faults = []string{failure, killDaemon, killSupervisor, killAll}

var errInjected = errors.New("an injected fault")

// A fakeHost runs the real manager and state code, with guests that are only locks and files.
//
// A goroutine cannot be killed. So a kill of the daemon moves the state directory
// away and cuts off the supervisors: whatever the manager then does, in its error
// paths and its deferred calls, reaches nothing.
type fakeHost struct {
	t       *testing.T
	home    layout.Home
	cache   layout.Cache
	manager *Manager

	mu     sync.Mutex
	guests map[*fakeGuest]bool
	// aimed happens once stepsLeft steps have passed, and is then struck.
	aimed, struck string
	stepsLeft     int
	// serving counts the requests that supervisors are carrying out.
	serving    int
	daemonDead bool
}

func newFakeHost(t *testing.T) *fakeHost {
	dir := t.TempDir()
	h := &fakeHost{t: t, home: layout.Home(filepath.Join(dir, "state")), cache: layout.Cache(filepath.Join(dir, "cache")), guests: map[*fakeGuest]bool{}}
	t.Cleanup(fault.Intercept(h.step))
	t.Cleanup(h.killGuests)
	h.restartDaemon()
	_, err := h.manager.BuildTemplate(t.Context(), api.BuildRequest{Name: "empty", Dockerfile: "FROM scratch"})
	h.must(err)
	return h
}

func (h *fakeHost) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *fakeHost) restartDaemon() {
	h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: fakeDriver{}}}, h)
	h.manager.diskIsLow = func(layout.Home, int64) bool { return false } // whatever the tester's disk is
	h.must(h.manager.recoverState())
}

func (h *fakeHost) killGuests() {
	for g := range maps.Clone(h.guests) {
		h.end(g)
	}
}

func (h *fakeHost) step(string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.daemonDead {
		return errInjected
	}
	if h.aimed == "" || h.aimed == killSupervisor && h.serving == 0 {
		return nil
	}
	if h.stepsLeft--; h.stepsLeft >= 0 {
		return nil
	}
	h.struck, h.aimed = h.aimed, ""
	h.cutOffDaemon()
	if h.struck == killDaemon && !h.daemonDead {
		return nil // A supervisor finishes what it was asked for.
	}
	return errInjected
}

func (h *fakeHost) cutOffDaemon() {
	if h.daemonDead || h.serving > 0 || h.struck != killDaemon && h.struck != killAll {
		return
	}
	h.daemonDead = true
	if err := errors.Join(os.Rename(string(h.home), string(h.home)+".away"), os.WriteFile(string(h.home), nil, 0o600)); err != nil {
		h.t.Error(err)
	}
}

// inSupervisor runs a request, with a step before it.
func (h *fakeHost) inSupervisor(dir layout.Workspace, serve func() error) error {
	h.mu.Lock()
	if h.daemonDead {
		h.mu.Unlock()
		return errInjected
	}
	h.serving++
	before := h.struck
	h.mu.Unlock()
	err := h.step("request")
	if err == nil {
		err = serve()
	}
	h.mu.Lock()
	killed := h.struck == killSupervisor && before == ""
	h.mu.Unlock()
	if killed {
		h.end(h.guestIn(dir))
		err = supervisorapi.ErrGone
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.serving--
	h.cutOffDaemon()
	return err
}

// run does an operation with a fault aimed at one of its steps, and gives that fault if the operation got so far.
// A daemon that was killed has been started again.
func (h *fakeHost) run(operate func() error, what string, step int) (struck string, err error) {
	h.aimed, h.stepsLeft = what, step
	err = operate()
	struck, h.aimed, h.struck = h.struck, "", ""
	if h.daemonDead {
		h.daemonDead, err = false, errInjected
		h.must(errors.Join(os.Remove(string(h.home)), os.Rename(string(h.home)+".away", string(h.home))))
		if struck == killAll {
			h.killGuests()
		}
		h.restartDaemon()
	}
	return struck, err
}
