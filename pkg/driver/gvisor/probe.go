package gvisor

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/apparmor"
	"sbx/pkg/driver/gvisor/internal/control"
)

// probe starts a sandbox as far as its confinement, because the ways in which
// a host can forbid one show no earlier.
func probe(ctx context.Context) error {
	ctx, cancel := timeouts.Within(ctx, time.Minute)
	defer cancel()
	var console bytes.Buffer
	l := sandboxSpec{program: "/proc/self/exe", scratch: os.TempDir(), console: &console}
	l.config = control.Config{Probe: true, CPUs: 1, MemoryBytes: 1 << 30}
	s, err := l.start()
	if err == nil {
		_, err = s.call(ctx, control.Request{Op: control.Prepare, Config: l.config})
		s.Kill()
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	// A warning may come before the cause.
	said := console.String()
	if first, _, _ := strings.Cut(said[max(0, strings.Index(said, "panic: ")):], "\n"); first != "" {
		err = errors.New(first)
	}
	return diagnose(err, sysctl)
}

func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) // Kernels lack one or another.
	return strings.TrimSpace(string(value))
}

// diagnose names the setting that keeps a sandbox from starting.
func diagnose(err error, sysctl func(string) string) error {
	for _, s := range []struct {
		name, bad, good string
		rootToo         bool
	}{
		{"user.max_user_namespaces", "0", "15000", true},
		{"kernel.unprivileged_userns_clone", "0", "1", false},
		{"kernel.yama.ptrace_scope", "3", "1", true},
	} {
		if sysctl(s.name) == s.bad && (s.rootToo || os.Geteuid() != 0) {
			return problem.New(problem.Unavailable, "gVisor cannot start because %s is %s", s.name, s.bad).
				Next("run: sudo sysctl %s=%s", s.name, s.good)
		}
	}
	if sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1" && os.Geteuid() != 0 {
		return problem.New(problem.Unavailable, "gVisor cannot start because AppArmor restricts user namespaces on this host").Next("%s", apparmor.Remedy())
	}
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EINVAL) {
		// Wrapping would make ENOSPC, here a limit on namespaces, read as a full disk.
		return problem.New(problem.Unavailable, "gVisor needs a user namespace, and this host forbids one: %s", err.Error()).
			Next("in Docker, start the container with --security-opt seccomp=unconfined")
	}
	return problem.New(problem.Unavailable, "gVisor cannot start here: %w", err).
		Next("use another driver; `sbx doctor` lists them")
}
