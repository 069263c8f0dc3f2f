package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"sbx/internal/base/problem"
	"sbx/templates/internal/apt"
	"sbx/templates/internal/store"
)

// hostMmdebstrap gives the host's, if it knows all the options of the build. Ubuntu 22.04's does not.
func hostMmdebstrap(ctx context.Context) (path string, fit bool) {
	path, err := exec.LookPath("mmdebstrap")
	if err != nil {
		return "", false
	}
	out, _ := exec.CommandContext(ctx, path, "--version").Output() // One that cannot say is unfit.
	var major, minor int
	_, err = fmt.Sscanf(string(out), "mmdebstrap %d.%d", &major, &minor)
	return path, err == nil && (major > 1 || major == 1 && minor >= 3)
}

// checkPerl comes before a download of mmdebstrap. The perl that every Debian has lacks modules that it uses.
func checkPerl(ctx context.Context) error {
	if exec.CommandContext(ctx, "perl", "-MMath::BigInt", "-e1").Run() != nil {
		return problem.New(problem.Unavailable, "this host has neither mmdebstrap 1.3 or later, nor the perl to run Debian's").Next("run `sudo apt-get install perl`")
	}
	return nil
}

// findMmdebstrap falls back on the script of the guests' own release, which apt verifies like any package.
func findMmdebstrap(ctx context.Context, job *store.Job, scratch string) (string, error) {
	if path, fit := hostMmdebstrap(ctx); fit {
		return path, nil
	}
	if err := checkPerl(ctx); err != nil {
		return "", err
	}
	client, err := apt.NewClient(ctx, job, scratch, runtime.GOARCH)
	if err != nil {
		return "", err
	}
	unpacked, path := filepath.Join(scratch, "package"), filepath.Join(scratch, "mmdebstrap")
	if err := client.Extract(ctx, "mmdebstrap", unpacked, "mmdebstrap"); err != nil {
		return "", err
	}
	// It runs itself again under a subordinate ID.
	return path, errors.Join(os.Rename(filepath.Join(unpacked, "usr/bin/mmdebstrap"), path), os.Chmod(path, 0o755))
}
