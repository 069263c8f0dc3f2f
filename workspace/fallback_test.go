package workspace

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"sbx/internal/base/image"
	"sbx/internal/base/units"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
	"sbx/workspace/internal/drivers"
	"sbx/workspace/internal/supervisorapi"
)

// A pickyHost starts only the guests that it likes.
type pickyHost struct {
	*fakeHost
	likes func(machine.Record) bool
}

func (h *pickyHost) Launch(ctx context.Context, cfg supervisorapi.Config) error {
	if record, err := machine.Read(cfg.Dir.Machine()); err == nil && !h.likes(record) {
		return errors.New("it crashed")
	}
	return h.fakeHost.Launch(ctx, cfg)
}

func TestAutoLearnsThatADriversGuestsDie(t *testing.T) {
	h := &pickyHost{fakeHost: newFakeHost(t)}
	set := drivers.Set{drivers.Name(h.home, "first", fakeDriver{}), drivers.Name(h.home, "second", fakeDriver{})}
	m := newManager(h.home, h.cache, slog.New(slog.DiscardHandler), set, h)
	m.plainImage = func(ctx context.Context) (string, *image.Image, error) {
		return m.requestedImage(ctx, api.CreateRequest{Template: "empty"})
	}
	expect := func(req api.CreateRequest, want string) {
		t.Helper()
		req.Template = "empty"
		w, err := m.Create(t.Context(), req)
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && w.Driver != want {
			t.Fatalf("got the driver %q and %v, want %q", w.Driver, err, want)
		}
	}

	h.likes = func(r machine.Record) bool { return r.Shape.MemoryBytes > 256*units.MiB }
	expect(api.CreateRequest{MemoryBytes: 256 * units.MiB}, "it crashed")
	expect(api.CreateRequest{}, "first")

	h.likes = func(r machine.Record) bool { return r.Driver == "second" }
	expect(api.CreateRequest{Name: "kept"}, "second")
	expect(api.CreateRequest{Driver: "first"}, "it crashed")

	h.likes = func(machine.Record) bool { return true }
	expect(api.CreateRequest{}, "second")
	expect(api.CreateRequest{Driver: "first"}, "first")
	expect(api.CreateRequest{}, "first")

	h.likes = func(machine.Record) bool { return false }
	expect(api.CreateRequest{}, "no driver works on this host")
}
