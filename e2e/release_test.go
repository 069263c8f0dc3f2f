package e2e

import (
	"testing"

	"sbx/e2e/internal/rig"
)

// Saved memory holds the program that wrote it and suits one CPU, so it cannot be a fixture. The release makes it here.
func TestWhatAReleaseSavedResumesWithItsProcesses(t *testing.T) {
	t.Parallel()
	resumeWhatAReleaseSaved(rig.New(t))
}

func resumeWhatAReleaseSaved(h *rig.Host, createFlags ...string) {
	h.Program = rig.Release(h.T, "6d145a96eab30006eb9b4658ede4b227e6a1ce30")
	h.Sbx("volume", "create", "data", "--size", "256M")
	h.Sbx(append([]string{"create", "old", "--volume", "data:/data"}, createFlags...)...)
	startCounter(h, "old")
	h.Sh("old", "echo kept >/data/file")
	h.Sbx("snapshot", "old", "saved")
	h.Sbx("pause", "old")
	h.Sbx("daemon", "stop")

	h.Program = rig.Binary()
	h.Sbx("fork", "old", "child")
	h.Sbx("create", "restored", "--from", "saved")
	for _, name := range []string{"old", "child", "restored"} {
		expectCount(h, name, 1)
		h.Expect(name, "echo "+name+" >>/data/file; cat /data/file", "kept\n"+name)
	}
	h.Sbx("fork", "child", "grandchild")
	expectCount(h, "grandchild", 2)
	h.Sbx("stop", "old")
	h.Expect("old", "cat /data/file", "kept\nold")
}
