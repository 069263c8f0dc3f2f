package rig

import (
	"os"
	"os/exec"
	"path/filepath"
)

// InstallProbe puts netprobe on a workspace's PATH, and starts it with each of the command lines.
func (h *Host) InstallProbe(name string, servers ...string) {
	h.T.Helper()
	build := exec.Command("go", "build", "-o", filepath.Join(h.Dir, "netprobe"), "sbx/e2e/internal/netprobe")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	h.Output(build)
	h.Sbx("cp", "--user", "root", "netprobe", name+":/usr/local/bin")
	for _, args := range servers {
		h.Expect(name, "{ setsid netprobe "+args+" </dev/null 2>&1 & } | head -1", "listening")
	}
}
