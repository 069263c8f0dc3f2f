package workspace

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

// A heavyHost has guests and disks of the sizes that a test gives, and figures that never show what was started.
type heavyHost struct {
	*fakeHost
	fakeDriver
	own, shared, disk    int64
	freeMemory, freeDisk int64
	launches             atomic.Int32
}

func (h *heavyHost) WeighStart(driver.Spec) (own, shared int64) { return h.own, h.shared }
func (h *heavyHost) WeighClone(string) int64                    { return h.disk }

func (h *heavyHost) Launch(ctx context.Context, cfg supervisorapi.Config) error {
	h.launches.Add(1)
	return h.fakeHost.Launch(ctx, cfg)
}

func (h *heavyHost) Do(ctx context.Context, dir layout.Workspace, req supervisorapi.Request) error {
	if req.Op == supervisorapi.OpWeigh {
		*req.Weight = supervisorapi.Weight{Own: h.own, Limit: h.own + h.shared}
	}
	return h.fakeHost.Do(ctx, dir, req)
}

func TestWorkThatTheHostHasNoRoomForIsRefusedWhole(t *testing.T) {
	const G = units.GiB
	type sizes struct{ own, shared, disk, freeMemory, freeDisk int64 }
	for _, c := range []struct {
		before, line string
		sizes
		// refusal is empty for what fits.
		refusal string
	}{
		{"", "fork a b", sizes{4 * G, 0, 0, 6 * G, 9 * G}, "forking a 2 times needs 8.1G of memory, and the host has 6G available"},
		{"", "fork a b", sizes{4 * G, 0, 0, 9 * G, 9 * G}, ""},
		{"", "fork a b", sizes{G, 4 * G, 0, 7 * G, 9 * G}, ""},
		{"", "fork a b", sizes{G, 4 * G, 0, 5 * G, 9 * G}, "needs 6.1G of memory"},
		{"", "fork a b", sizes{0, 0, 3 * G, G, 5 * G}, "forking a 2 times needs 6G of disk space"},
		{"", "fork a b", sizes{G, 0, 3 * G, 9 * G, 2 * G}, "the capture needs 4G of disk space"},
		{"", "snapshot a t", sizes{4 * G, 0, 0, G, 3 * G}, "the capture needs 4G of disk space"},
		{"pause a", "snapshot a t", sizes{4 * G, 0, 0, G, G}, ""},
		{"pause a", "snapshot a t", sizes{0, 0, 3 * G, G, G}, "needs 3G of disk space"},
		{"", "pause a", sizes{4 * G, 0, 0, G, 3 * G}, "saving its memory needs 4G of disk space"},
		{"", "pause a", sizes{4 * G, 0, 9 * G, 0, 5 * G}, ""},
		{"", "stop a", sizes{4 * G, 0, 9 * G, 0, 0}, ""},
		{"", "restore a s", sizes{4 * G, 0, 0, 9 * G, 3 * G}, "saving its memory needs 4G of disk space"},
		{"pause a", "start a", sizes{4 * G, 0, 0, 3 * G, G}, "starting a needs 4.1G of memory, and the host has 3G available"},
		{"stop a", "start a", sizes{G, 0, 0, 9 * G, units.MiB}, "of disk space"},
		{"", "create b", sizes{G, 0, 0, G, G}, "starting b needs 1.1G of memory"},
		{"prune", "create b", sizes{G, 0, 0, G, G}, "starting template needs 1.1G of memory"},
		{"", "create-from b s", sizes{0, 0, 3 * G, G, G}, "needs 3G of disk space"},
	} {
		t.Run(c.line, func(t *testing.T) {
			h := &heavyHost{fakeHost: newFakeHost(t), freeMemory: G, freeDisk: G}
			if c.disk > 0 && durable.HasReflinks(string(h.home)) {
				t.Skip("NOT TESTED: copies take no room on this file system")
			}
			h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: h}}, h)
			h.manager.room.Free = func() (memory, disk int64, _ error) { return h.freeMemory, h.freeDisk, nil }
			h.must(h.operation("create a").run())
			h.write("a", "work")
			h.must(h.operation("snapshot a s").run())
			if c.before != "" {
				h.must(h.operation(c.before).run())
			}
			before, states := h.observe()
			h.own, h.shared, h.disk, h.freeMemory, h.freeDisk = c.own, c.shared, c.disk, c.freeMemory, c.freeDisk
			h.launches.Store(0)
			err := h.operation(c.line).run()
			if c.refusal == "" {
				h.must(err)
				return
			}
			if !problem.Is(err, problem.NoRoom) || !strings.Contains(err.Error(), c.refusal) || problem.From(err).Hint == "" {
				t.Fatalf("it gave %v", err)
			}
			if now, statesNow := h.observe(); !maps.Equal(now, before) || !maps.Equal(statesNow, states) || h.launches.Load() > 0 {
				t.Errorf("after %d launches, %v %v became %v %v", h.launches.Load(), before, states, now, statesNow)
			}
			if left := h.manager.room.Unclaimed(); left != c.freeMemory {
				t.Errorf("the refusal left %d bytes claimed", c.freeMemory-left)
			}
		})
	}
}
