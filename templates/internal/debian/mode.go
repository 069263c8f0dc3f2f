package debian

import (
	"context"
	"os"
	"os/exec"
	"syscall"

	"sbx/internal/base/problem"
)

// A mode is how mmdebstrap gets to act as root.
type mode struct {
	name string
	attr *syscall.SysProcAttr
}

// chooseMode can only guess while there is no mmdebstrap, whose path is then empty.
func chooseMode(ctx context.Context, mmdebstrap string) (mode, error) {
	if os.Geteuid() == 0 {
		// In a mount namespace, a killed build leaves no /dev or /sys mounted in
		// the tree that is to be deleted. A root that cannot have one cannot mount.
		probe := exec.CommandContext(ctx, "/bin/sh", "-c", ":")
		probe.SysProcAttr = ownMounts()
		if probe.Run() != nil {
			return mode{name: "root"}, nil
		}
		return mode{name: "root", attr: probe.SysProcAttr}, nil
	}
	if _, err := exec.LookPath("newuidmap"); mmdebstrap == "" && err == nil {
		return mode{name: "unshare"}, nil
	}
	// Some hosts grant the namespace and deny its capabilities, so use one.
	if exec.CommandContext(ctx, mmdebstrap, "--unshare-helper", "mount", "-t", "tmpfs", "probe", "/tmp").Run() == nil {
		return mode{name: "unshare"}, nil
	}
	for _, program := range []string{"fakechroot", "fakeroot"} {
		if _, err := exec.LookPath(program); err != nil {
			return mode{}, problem.New(problem.Unavailable, "this user has neither a user namespace with subordinate IDs nor %s", program).
				Next("run `sudo apt-get install uidmap fakechroot fakeroot`")
		}
	}
	return mode{name: "fakechroot"}, nil
}
