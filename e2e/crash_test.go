package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
)

func awaitState(h *rig.Host, name string, state api.State) {
	h.T.Helper()
	h.Eventually(name+" is "+string(state), func() bool { return h.Info(name).State == state })
}

// expectBoot starts a workspace, which must say why its processes are gone.
func expectBoot(h *rig.Host, name, why string) {
	h.T.Helper()
	if r := h.Try("start", name); r.Code != 0 || !strings.Contains(r.Stderr, why) || !strings.Contains(r.Stderr, "boots from its disk") {
		h.T.Fatalf("want a boot because of %q from %s", why, r)
	}
}

func TestCrashes(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "a")
	h.Sbx("create", "bystander")
	startCounter(h, "bystander")
	unrelated := exec.Command("cat")
	unrelated.Stdin, _ = openPipe(t)
	waitUnrelated := h.Start(unrelated)

	for i, victim := range []string{"supervisor", "runtime"} {
		// The memory of this resume must not come back over the disk that moves on.
		h.Sbx("pause", "a")
		h.Sh("a", "echo "+victim+" >>synced; sync synced .")
		session := startSession(h, "a", "cat")
		processes := h.ProcessesOf("a")
		if victim == "runtime" {
			processes = processes[1:]
		}
		processes[0].Signal(syscall.SIGKILL)
		rig.Equal(t, "a session's exit code", session.wait().Code, 125)
		awaitState(h, "a", api.Stopped)
		if !strings.Contains(h.Info("a").Problem, "crashed") {
			t.Errorf("info does not tell of the crash of the %s", victim)
		}
		expectBoot(h, "a", "crashed")
		h.Expect("a", "tail -n 1 synced", victim)
		expectCount(h, "bystander", i+1)
	}
	unrelated.Process.Signal(syscall.SIGUSR1) //nolint:errcheck // its state is checked below
	waitUnrelated()
	rig.Equal(t, "what ended the unrelated process", unrelated.ProcessState.Sys().(syscall.WaitStatus).Signal(), syscall.SIGUSR1)

	t.Run("a host that shuts down pauses", func(t *testing.T) {
		h := h.In(t)
		h.ProcessesOf("bystander")[0].Signal(syscall.SIGTERM)
		awaitState(h, "bystander", api.Paused)
		expectCount(h, "bystander", 3)
	})
}

// replaceInFile edits a record, which then has no checksum.
func replaceInFile(t testing.TB, path, old, new string) {
	t.Helper()
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	if !strings.Contains(string(data), old) {
		t.Fatalf("%s does not hold %q", path, old)
	}
	data = regexp.MustCompile(`"crc32": "\w+",`).ReplaceAll(data, nil)
	// It may be a link to a file that others use.
	rig.Must(t, os.Remove(path))
	rig.Must(t, os.WriteFile(path, []byte(strings.Replace(string(data), old, new, 1)), 0o600))
}

func TestMemoryFromAnotherRuntimeIsNotRestored(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "a")
	h.Sh("a", "echo unsynced >file; sleep 1000 >/dev/null 2>&1 &")
	h.Sbx("pause", "a")
	replaceInFile(t, filepath.Join(h.Home, "workspaces/a/machine/memory/memory.json"), `"fingerprint": "`, `"fingerprint": "elsewhere `)
	expectBoot(h, "a", "elsewhere")
	h.Expect("a", "cat file; pgrep -c sleep || true", "unsynced\n0")
}

func TestSickWorkspacesHarmNoOther(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "well")
	startCounter(h, "well")
	h.Sbx("fork", "well", "sick", "--count", "4")
	h.Sbx("stop", "sick-4")
	record := func(name string) string { return filepath.Join(h.Home, "workspaces", name, "workspace.json") }
	for _, name := range []string{"sick-1", "sick-2"} {
		for _, p := range h.ProcessesOf(name) {
			p.Signal(syscall.SIGSTOP)
		}
	}
	rig.Must(t, os.WriteFile(record("sick-3"), []byte("{"), 0o600))
	replaceInFile(t, record("sick-4"), `"format": 1`, `"format": 99`)
	stopping := h.Start(h.Command("stop", "sick-2"))
	hanging := h.Start(h.Command("exec", "sick-1", "--", "true"))

	expectCount(h, "well", 1)
	h.Refused(125, "workspace.json is damaged", "exec", "sick-3", "--", "true")
	h.Refused(1, "newer sbx", "start", "sick-4")
	h.Refused(1, "newer sbx", "rm", "sick-4")
	h.Sbx("rm", "--force", "sick-1")
	rig.Equal(t, "a command that was waiting", hanging().Code, 125)
	rig.Equal(t, "the stop of a stuck workspace", stopping().Code, 0)

	h.Daemon().Signal(syscall.SIGKILL)
	rig.Equal(t, "states", h.States(), "sick-2=stopped sick-3=broken sick-4=broken well=running")
	h.Sbx("rm", "sick-3")
	h.Sbx("rm", "--force", "sick-2", "sick-4")
	h.Eventually("only one workspace has processes", func() bool { return len(h.Processes()) == 1+len(h.ProcessesOf("well")) })
	expectCount(h, "well", 2)
	expectNoLeftovers(h)
}

// A guest's firewall or its routes can cut its agent off. That takes a kernel of its own.
func TestLifecycleWithoutTheAgent(t *testing.T) {
	t.Parallel()
	// Each step waits for the agent in vain, so only the base is made with the usual patience.
	rig.New(t, "SBX_DRIVER=qemu").Sbx("create")
	h := rig.New(t, "SBX_DRIVER=qemu", fmt.Sprint("SBX_TIMEOUT_SCALE=", timeouts.Scale(time.Second).Seconds()/3))
	h.Sbx("create", "a")
	h.Sh("a", "echo synced >file; sync; (sleep 1; sudo ip link set eth0 down; echo cut off | sudo tee /dev/console) >/dev/null 2>&1 &")
	h.Eventually("the guest is cut off", func() bool { return strings.Contains(h.Sbx("logs", "a"), "cut off") })

	for _, step := range [][]string{{"snapshot", "a", "cut"}, {"pause", "a"}, {"resume", "a"}, {"stop", "a"}} {
		if r := h.Try(step...); r.Code != 0 || !strings.Contains(r.Stderr, "agent") {
			t.Fatalf("want success and a note on the agent from %s", r)
		}
	}
	h.Expect("a", "cat file", "synced")
}

// The daemon remembers how it listed a workspace whose files have been unchanged for 2 s.
func TestTheListFollowsChangesToSleepingWorkspaces(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "resumed")
	h.Sbx("fork", "resumed", "w", "--count", "3")
	h.Sbx("pause", "resumed", "w-1", "w-2", "w-3")
	time.Sleep(2100 * time.Millisecond)
	rig.Equal(t, "states", h.States(), "resumed=paused w-1=paused w-2=paused w-3=paused")

	h.Sbx("resume", "resumed")
	h.Sbx("stop", "w-1")
	rig.Must(t, os.WriteFile(filepath.Join(h.Home, "workspaces", "w-2", "workspace.json"), []byte("{"), 0o600))
	h.Sbx("ttl", "w-3", "--idle", "7m")
	for range 2 {
		rig.Equal(t, "states", h.States(), "resumed=running w-1=stopped w-2=broken w-3=paused")
		rig.Equal(t, "the idle limit", rig.JSON[[]api.Workspace](h, "ls")[3].IdleMS, (7 * time.Minute).Milliseconds())
		time.Sleep(2100 * time.Millisecond)
	}
}
