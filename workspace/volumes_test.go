package workspace

import (
	"context"
	"log/slog"
	"os"
	"testing"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/driver"
	"sbx/workspace/internal/drivers"
)

// withVolumes has volumes that are like its disks.
type withVolumes struct{ fakeDriver }

func (withVolumes) VolumeKind() string { return "fake" }

func (withVolumes) NewVolume(_ context.Context, dir string, _ int64) error {
	return makeDir(filesIn(dir), "")
}

func (d withVolumes) CloneVolume(ctx context.Context, src, dst string) error {
	return d.CloneDisk(ctx, src, dst)
}

func TestARestoreThatIsCutShortKeepsItsVolume(t *testing.T) {
	h, ctx := newFakeHost(t), t.Context()
	h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: withVolumes{}}}, h)
	create := func(name string) error {
		return errorOf(h.manager.Create(ctx, api.CreateRequest{Name: name, Template: "empty", Volumes: []api.Mount{{Volume: "v", Path: "/data"}}}))
	}
	h.must(errorOf(h.manager.CreateVolume(api.VolumeRequest{Name: "v"})))
	h.must(create("a"))
	h.must(h.operation("stop a").run())
	h.must(h.operation("snapshot a s").run())
	data := filesIn(driver.VolumeDir(h.home.Workspace("a").Machine().Disk(), 0))
	h.must(os.WriteFile(data, []byte("work"), 0o600))

	// The first step after the volume has left the old machine fails.
	fault.Intercept(func(string) error {
		if _, err := os.Stat(h.home.Volume("v").Data()); err == nil {
			return errInjected
		}
		return nil
	})
	err := h.operation("restore a s").run()
	if fault.Intercept(h.step); err == nil {
		t.Fatal("the restore was not cut short")
	}

	if list, err := h.manager.Volumes(); err != nil || list[0].Workspace != "a" {
		t.Errorf("the volumes are %+v, %v", list, err)
	}
	if err := create("b"); !problem.Is(err, problem.Conflict) {
		t.Errorf("another workspace with the volume gave %v", err)
	}
	if err := h.manager.RemoveVolume("v"); !problem.Is(err, problem.Conflict) {
		t.Errorf("its removal gave %v", err)
	}
	h.must(h.operation("start a").run())
	if text, err := os.ReadFile(data); string(text) != "work" {
		t.Errorf("the volume has %q, %v", text, err)
	}
	h.must(h.operation("rm a").run())
	h.must(create("b"))
}

func TestAVolumeOutlivesItsTag(t *testing.T) {
	for _, operation := range []string{"rm a", "rm-force a", "start a", "restore a s"} {
		for how, spoil := range map[string]func(string) error{"removed": os.Remove, "emptied": func(path string) error { return os.Truncate(path, 0) }} {
			t.Run(operation+" "+how, func(t *testing.T) {
				h, ctx := newFakeHost(t), t.Context()
				h.manager = newManager(h.home, h.cache, slog.New(slog.DiscardHandler), drivers.Set{{Name: "fake", Driver: withVolumes{}}}, h)
				h.must(errorOf(h.manager.CreateVolume(api.VolumeRequest{Name: "v"})))
				h.must(errorOf(h.manager.Create(ctx, api.CreateRequest{Name: "a", Template: "empty", Volumes: []api.Mount{{Volume: "v", Path: "/data"}}})))
				h.must(h.operation("stop a").run())
				h.must(h.operation("snapshot a s").run())
				data := driver.VolumeDir(h.home.Workspace("a").Machine().Disk(), 0)
				h.must(os.WriteFile(filesIn(data), []byte("work"), 0o600))
				h.must(spoil(layout.VolumeTag(data)))
				h.must(h.operation(operation).run())
				if h.manager.exists("a") {
					h.must(h.operation("rm-force a").run())
				}
				if text, err := os.ReadFile(filesIn(h.home.Volume("v").Data())); string(text) != "work" {
					t.Errorf("the volume has %q, %v", text, err)
				}
			})
		}
	}
}
