package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// The README's story, with a package from the host's Debian mirror.
func TestMainJob(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	repo := h.Repo("api", map[string]string{"index.html": "hello\n"})

	created := h.Try("create", "api", "--repo", "./api")
	rig.Equal(t, "create: "+created.Stderr, created.Stdout, "api\n")
	if isolation := h.Info("api").Isolation; isolation == "" || !strings.Contains(created.Stderr, isolation) || !strings.Contains(h.Sbx("ls"), isolation) {
		t.Errorf("create and ls must show the isolation, %q", isolation)
	}
	rig.Equal(t, "HEAD", h.Sbx("exec", "api", "--", "git", "log", "-1", "--format=%H"), h.Git(repo, "rev-parse", "HEAD"))
	h.Expect("api", "pwd; git status --porcelain; stat -c %U . .git/config index.html; git remote", "/workspace/api\ndev\ndev\ndev\norigin")

	shell := h.Terminal(h.Command("ssh", "api"))
	shell.Await("dev@api")
	shell.Resize(101, 33)
	shell.Type("until [ \"$(stty size)\" = '33 101' ]; do sleep 0.1; done; tty\n")
	shell.Await("/dev/pts/")
	shell.Type("sh -c 'echo asleep-$?; exec sleep 1000'\n")
	shell.Await("asleep-0")
	shell.Type("\x03")
	shell.Await("dev@api")
	shell.Type("sudo apt-get install -qy busybox; echo installed-$?\n")
	shell.AwaitSlow("installed-0")
	shell.Type("busybox httpd -f -v -p 8080 &\necho $! >/tmp/pid; exit 7\n")
	rig.Equal(t, "the shell's exit code", shell.Wait(), 7)

	const serving = "curl -fsS --retry 20 --retry-connrefused --retry-delay 1 localhost:8080 2>/dev/null; pgrep -o busybox"
	want := "hello\n" + h.Sh("api", "cat /tmp/pid")
	h.Expect("api", serving, want)
	supervisor := h.ProcessesOf("api")[0].PID

	rig.Equal(t, "snapshot", h.Sbx("snapshot", "api", "ready"), "ready")
	rig.Equal(t, "fork", h.Sbx("fork", "api", "try", "--count", "3"), "try-1\ntry-2\ntry-3")
	for _, name := range []string{"try-1", "try-2", "try-3", "api"} {
		h.Expect(name, serving, want)
	}
	rig.Equal(t, "the parent's supervisor", h.ProcessesOf("api")[0].PID, supervisor)
	rig.Equal(t, "parent", h.Info("try-2").Parent, "api")

	h.Sbx("pause", "api", "try-1", "try-2", "try-3")
	h.Eventually("only the daemon is left", func() bool { return len(h.Processes()) == 1 })
	h.Sbx("resume", "api")
	rig.Equal(t, "states", h.States(), "api=running try-1=paused try-2=paused try-3=paused")
	h.Expect("api", serving, want)

	var fields map[string]any
	rig.Must(t, json.Unmarshal([]byte(h.Sbx("info", "api", "--json")), &fields))
	for _, name := range strings.Fields("name state driver isolation template repo ref parent labels cpus memory_bytes disk_bytes created_at idle_pause_at expires_at on_expire") {
		if _, ok := fields[name]; !ok {
			t.Errorf("info --json has no %s", name)
		}
	}
}

// A long run tests a build with cgo, which needs a loader in the guest. This one has neither.
func TestABuildWithoutCgo(t *testing.T) {
	rig.Long(t)
	program := filepath.Join(t.TempDir(), "sbx")
	rig.Must(t, rig.Build(program, "CGO_ENABLED=0"))
	for _, driver := range rig.Drivers(t) {
		h := rig.New(t, "SBX_DRIVER="+driver)
		h.Program = program
		h.Sbx("create", "a")
		startCounter(h, "a")
		h.Sbx("fork", "a", "b")
		expectCount(h, "b", 1)
	}
}

func TestAnUpgradeKeepsRunningAndPausedWorkspaces(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Program = filepath.Join(h.Dir, "sbx")
	rig.Must(t, rig.Build(h.Program, "GOFLAGS="+os.Getenv("GOFLAGS")+" -ldflags=-X=sbx/internal/base/version.release=older"))
	h.Sbx("create", "a")
	startCounter(h, "a")
	h.Sbx("fork", "a", "b")
	h.Sbx("pause", "b")
	cat := startSession(h, "a", "cat")
	rig.Equal(t, "the first daemon", rig.JSON[api.Daemon](h, "daemon", "status").Version, "older")

	rig.Must(t, os.Remove(h.Program))
	h.Output(h.Tool("cp", rig.Binary(), h.Program))
	rig.Equal(t, "states", h.States(), "a=running b=paused")
	if rig.JSON[api.Daemon](h, "daemon", "status").Version == "older" {
		t.Error("the old daemon is still serving")
	}
	cat.echoes("still here")
	expectCount(h, "a", 1)
	expectCount(h, "b", 1)
}
