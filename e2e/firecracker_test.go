package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/outside"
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

// onFirecracker skips a test where it cannot run, unless `make test-firecracker` says that it can.
func onFirecracker(t *testing.T, home string, env ...string) *rig.Host {
	if os.Getenv("SBX_TEST_KVM") == "" && (os.Getenv("SBX_FIRECRACKER") == "" || host.ProbeKVM() != nil) {
		t.Skip("NOT TESTED: the real Firecracker did not run, for want of KVM or $SBX_FIRECRACKER; `make test-firecracker` runs it")
	}
	return rig.NewAt(t, home, append([]string{"SBX_DRIVER=firecracker"}, env...)...)
}

// small adds the size that an emulated host can afford, and whose booted base the tests share.
func small(args ...string) []string { return append(args, "--cpus", "1", "--memory", "512M") }

func TestRealFirecrackerLifecycle(t *testing.T) {
	h := onFirecracker(t, "", "SBX_DRIVER=auto")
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
		rig.Equal(t, "processes", len(processes), 3)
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

func TestRealFirecrackerAtWork(t *testing.T) {
	h := onFirecracker(t, "", "SBX_POOL=1")
	site, port := outside.Loopback(t)
	outside.Serve(t, site, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the host") })
	repo := h.Repo("app", map[string]string{"README": "first\n"})
	h.Sbx(small("create", "a", "--repo", repo, "--egress", "none", "--host-port", port)...)
	startCounter(h, "a")

	t.Run("git", func(t *testing.T) {
		h := h.In(t)
		h.Sh("a", "git switch -qc work && echo second >>README && git -c user.name=Test -c user.email=test@example.com commit -qam Second")
		h.Refused(1, "work", "rm", "a")
		h.Output(h.Tool("sh", "-ec", `cd app; "$0" git pull a`, h.Program))
		expectIn(h, h.Git(repo, "log", "--all", "--format=%s"), "Second")
	})
	t.Run("ssh", func(t *testing.T) {
		h := withSSH(h.In(t))
		h.prints("a", "sbx-a", "hostname")
		h.WriteFiles(h.Dir, map[string]string{"sent": noise(100 << 10)})
		h.Output(h.openssh("scp", "sent", "sbx-a:/tmp/"))
		h.Output(h.openssh("scp", "sbx-a:/tmp/sent", "back"))
		rig.Equal(t, "the copy is the same", readText(t, h.Dir, "back") == readText(t, h.Dir, "sent"), true)
	})
	t.Run("egress", func(t *testing.T) {
		h := h.In(t)
		h.Expect("a", fmt.Sprintf("curl -s host.sbx.internal:%s; getent hosts denied.test || true", port), "from the host")
		expectIn(h, h.Sbx("audit", "a"), "denied.test")
	})
	t.Run("export and import", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("snapshot", "a", "s")
		h.Sbx("snapshot", "export", "s", "s.sbx")
		other := onFirecracker(t, "")
		other.Sbx("snapshot", "import", filepath.Join(h.Dir, "s.sbx"))
		other.Sbx("create", "b", "--from", "s")
		expectCount(other, "b", 1)
		other.Expect("b", "cat README", "first\nsecond")
	})
	t.Run("the pool", func(t *testing.T) {
		h := h.In(t)
		for range 2 {
			h.Sbx("rm", "--force", h.Sbx(small("create")...))
		}
		h.Eventually("the pool is full", func() bool { return spares(h) == 1 })
		before := h.Processes()
		h.Sbx(small("create", "p")...)
		rig.Equal(t, "from the pool", slices.ContainsFunc(before, func(p rig.Process) bool { return p.PID == h.ProcessesOf("p")[0].PID }), true)
		h.Sh("p", "echo pooled >file")
		h.Sbx("fork", "p", "q")
		h.Expect("q", "hostname; cat file", "q\npooled")
		h.Sbx("rm", "--force", "p", "q")
	})
	t.Run("rescue", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("stop", "a")
		h.WriteFiles(filepath.Join(h.Home, "workspaces/a"), map[string]string{"workspace.json": "", "machine/disk/store/head": ""})
		h.Sbx(small("create", "saved", "--rescue", "a")...)
		h.Expect("saved", "cat /rescue/workspace/app/README", "first\nsecond")
	})
}

func TestRealFirecrackerAndQEMUPassAVolumeOn(t *testing.T) {
	h := onFirecracker(t, "")
	rig.Need(t, "qemu-system-x86_64")
	h.Sbx("volume", "create", "data", "--size", "256M")
	history := ""
	for _, driver := range []string{"firecracker", "qemu", "firecracker"} {
		history += driver
		h.Sbx(small("create", "w", "--driver", driver, "--volume", "data:/data")...)
		h.Sbx("snapshot", "--disk-only", "w")
		h.Expect("w", "printf "+driver+" >>/data/history; cat /data/history", history)
		h.Sbx("rm", "w")
		expectIn(h, h.Sbx("doctor", "--state"), "volume data")
	}
}

func TestRealFirecrackerResumesWhatAReleaseSaved(t *testing.T) {
	resumeWhatAReleaseSaved(onFirecracker(t, ""), small()...)
}

// A kernel that ignores the rest of its arguments finds no init and dies, as one does on a KVM that is only half there.
func TestRealKVMWhoseGuestsDie(t *testing.T) {
	h := onFirecracker(t, "", "SBX_DRIVER=auto", "SBX_TEST_KERNEL_ARGS="+os.Getenv("SBX_TEST_KERNEL_ARGS")+" --")
	// No other test has this size, so there is no booted base of it.
	r := h.Try("create", "a", "--cpus", "1", "--memory", "480M")
	expectIn(h, r.Stderr, "passing over firecracker, because KVM opens, but a guest of firecracker did not start", "driver gvisor")
	expectIn(h, h.Sbx("doctor"), "create will use gvisor", "sbx doctor --boot")
	h.Refused(1, "did not start", "create", "b", "--isolation", "vm")

	h.Sbx("daemon", "stop")
	h = h.With("SBX_TEST_KERNEL_ARGS=" + os.Getenv("SBX_TEST_KERNEL_ARGS"))
	t.Log("\n" + h.Sbx("doctor", "--boot"))
	expectIn(h, h.Sbx("doctor"), "create will use firecracker")
}
