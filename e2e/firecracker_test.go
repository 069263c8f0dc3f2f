package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/host"
)

func TestAnOldFirecrackerIsRefusedByName(t *testing.T) {
	old := filepath.Join(t.TempDir(), "firecracker")
	rig.Must(t, os.WriteFile(old, []byte("#!/bin/sh\necho Firecracker v1.14.4\n"), 0o755))
	h := rig.New(t, "SBX_FIRECRACKER="+old)
	cause := old + " is Firecracker 1.14.4, and sbx needs 1.15.0 or later"
	h.Refused(1, cause, "create", "--driver", "firecracker")
	if report := h.Try("doctor").Stdout; !strings.Contains(report, cause) {
		t.Errorf("doctor does not say so:\n%s", report)
	}
	rig.Equal(t, "workspaces", h.States(), "")
}

func TestRealFirecrackerLifecycle(t *testing.T) {
	if os.Getenv("SBX_TEST_KVM") == "" && (os.Getenv("SBX_FIRECRACKER") == "" || host.ProbeKVM() != nil) {
		t.Skip("NOT TESTED: the real Firecracker did not run, for want of KVM or $SBX_FIRECRACKER; `make test-firecracker` runs it")
	}
	h := rig.New(t, "SBX_DRIVER=auto")
	t.Logf("as user %d:\n%s", os.Geteuid(), h.Sbx("doctor"))
	h.Sbx("create", "a", "--cpus", "1", "--memory", "512M")
	rig.Equal(t, "driver", h.Info("a").Driver+" "+h.Info("a").Isolation, "firecracker microvm")
	sleeper := h.Sh("a", "sleep 100000 >/dev/null 2>&1 & echo $!")
	alive := "kill -0 " + sleeper + "; "

	parent, history := "a", ""
	for _, child := range []string{"b", "c", "d"} {
		history += parent
		h.Sh(parent, "printf "+parent+" >>history")
		h.Sbx("fork", parent, child)
		h.Sh(parent, alive+"printf x >>history")
		h.Sbx("rm", "--force", parent)
		h.Expect(child, alive+"cat history; hostname", history+child)
		parent = child
	}

	h.Sbx("pause", "d")
	rig.Equal(t, "processes of a paused workspace", len(h.ProcessesOf("d")), 0)
	// The binary is gone, and the copy that the state directory keeps takes over.
	if strings.Contains(h.Sbx("doctor"), "Firecracker 1.16.1") {
		h.Sbx("daemon", "stop")
		h.Env = append(h.Env, "SBX_FIRECRACKER=")
	}
	h.Expect("d", alive+"cat history", history)

	for victim, name := range []string{"supervisor", "firecracker"} {
		h.Sh("d", "echo "+name+" >synced; sync synced .")
		processes := h.ProcessesOf("d")
		rig.Equal(t, "processes", len(processes), 2)
		processes[victim].Signal(syscall.SIGKILL)
		h.Eventually("the workspace is stopped", func() bool { return h.States() == "d=stopped" })
		h.Expect("d", "cat synced", name)
	}
	h.Sh("d", "echo unsynced >last")
	h.Sbx("stop", "d")
	h.Expect("d", "cat last", "unsynced")

	t.Run("auto takes QEMU on KVM when Firecracker is unfit", func(t *testing.T) {
		rig.Need(t, "qemu-system-x86_64")
		h := rig.New(t, "SBX_DRIVER=auto", "SBX_FIRECRACKER="+filepath.Join(t.TempDir(), "absent"))
		r := h.Try("create", "q", "--cpus", "1", "--memory", "512M")
		if r.Code != 0 || !strings.Contains(r.Stderr, "passing over firecracker, because") {
			t.Fatal(r)
		}
		rig.Equal(t, "driver", h.Info("q").Driver+" "+h.Info("q").Isolation, "qemu microvm")
		h.Expect("q", "hostname", "q")
	})
}
