package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func expectNothingLeft(h *rig.Host) {
	h.T.Helper()
	h.Eventually("no workspace is left", func() bool { return h.States() == "" })
	h.Eventually("only the daemon is left", func() bool { return len(h.Processes()) == 1 })
	for _, dir := range []string{"scratch", "pending", "workspaces"} {
		h.Eventually(dir+" is empty", func() bool {
			left, err := os.ReadDir(filepath.Join(h.Home, dir))
			return err == nil && len(left) == 0
		})
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	rig.Must(h.T, err)
	rig.Equal(h.T, "a mount is left", strings.Contains(string(mounts), h.Home), false)
}

func TestRun(t *testing.T) {
	t.Parallel()
	host := rig.New(t)
	repo := host.Repo("r", map[string]string{"file": "committed\n"})
	host.WriteFiles(repo, map[string]string{"file": "dirty\n"})
	run := func(name string, test func(t *testing.T, h *rig.Host)) {
		t.Run(name, func(t *testing.T) {
			test(t, host.In(t))
			expectNothingLeft(host.In(t))
		})
	}

	run("uncommitted changes, input, artifacts and the exit code", func(t *testing.T, h *rig.Host) {
		cmd := h.Command("run", "--repo", repo, "--out", "made:out/copy", "--", "sh", "-c", "cat file; cat >made; exit 9")
		cmd.Stdin = strings.NewReader("input")
		if r := h.Start(cmd)(); r.Code != 9 || r.Stdout != "dirty\n" {
			t.Fatal(r)
		}
		made, err := os.ReadFile(filepath.Join(h.Dir, "out/copy"))
		rig.Must(t, err)
		rig.Equal(t, "the artifact", string(made), "input")
		rig.Equal(t, "with --ref", h.Sbx("run", "--repo", repo, "--ref", "main", "--", "cat", "file"), "committed")
	})
	run("failures", func(t *testing.T, h *rig.Host) {
		rig.Equal(t, "a time-out", h.Try("run", "--timeout", "500ms", "--", "sleep", "1000").Code, 124)
		h.Refused(125, "--out nothing", "run", "--out", "nothing:.", "--", "true")
		h.Refused(125, "no snapshot", "run", "--from", "nothing", "--count", "5", "--", "true")
		h.Refused(2, "GUEST:HOST", "run", "--out", "x", "--", "true")
	})
	run("a failed run can be kept", func(t *testing.T, h *rig.Host) {
		h.Sbx("run", "--keep-on-failure", "--", "true")
		r := h.Try("run", "--keep-on-failure", "--name", "kept", "--", "sh", "-c", "echo clue >clue; exit 3")
		if r.Code != 3 || !strings.Contains(r.Stderr, "sbx ssh kept") {
			t.Fatal(r)
		}
		// The name is taken, and a second run must not remove what it did not make.
		h.Refused(125, "already a workspace", "run", "--name", "kept", "--", "true")
		rig.Equal(t, "states", h.States(), "kept=paused")
		h.Expect("kept", "cat clue", "clue")
		h.Sbx("rm", "kept")
	})
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		run("it is removed after "+sig.String(), func(t *testing.T, h *rig.Host) {
			out, stdout := openPipe(t)
			cmd := h.Command("run", "--keep-on-failure", "--name", "a", "--", "sh", "-c", "echo begun; sleep 1000")
			cmd.Stdout = stdout
			wait := h.Start(cmd)
			stdout.Close()
			line, _ := bufio.NewReader(out).ReadString('\n')
			rig.Equal(t, "output", line, "begun\n")
			if sig == syscall.SIGKILL {
				// The run takes its lease up with the next daemon, which it starts itself.
				old := h.Daemon()
				old.Signal(syscall.SIGKILL)
				h.Eventually("there is a new daemon", func() bool {
					r := h.Try("daemon", "status", "--json")
					return r.Code == 0 && !strings.Contains(r.Stdout, fmt.Sprintf(`"pid": %d,`, old.PID))
				})
				h.Expect("a", "pgrep -c sleep", "1")
			}
			rig.Must(t, cmd.Process.Signal(sig))
			if r := wait(); sig != syscall.SIGKILL {
				rig.Equal(t, "exit code", r.Code, 128+int(sig))
				rig.Equal(t, "states", h.States(), "")
			}
		})
	}
}

func TestRunFansOut(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "a")
	startCounter(h, "a")
	h.Sbx("snapshot", "a", "ready")
	count := rig.Effort(30, 100)
	if h.Info("a").Isolation == "emulated-microvm" {
		count = 12
	}
	h.Sbx("rm", "a")

	const script = `echo >/tmp/ask; printf 'run %s of %s asked %s' $SBX_RUN_INDEX $SBX_RUN_COUNT $(cat /tmp/tell); hostname >name; exit $((SBX_RUN_INDEX % 7))`
	r := h.Try("run", "--from", "ready", "--name", "n", "--count", fmt.Sprint(count), "--parallel", "10", "--out", "name:out", "--json", "--", "sh", "-c", script)
	var results []struct {
		Code  int
		Error *api.Error
	}
	if json.Unmarshal([]byte(r.Stdout), &results) != nil || r.Code != 1 || len(results) != count ||
		!strings.Contains(r.Stderr, fmt.Sprintf("%d of %d runs succeeded", count/7, count)) {
		t.Fatal(r)
	}
	for i, result := range results {
		index := i + 1
		name, _ := os.ReadFile(filepath.Join(h.Dir, "out", fmt.Sprint(index), "name"))
		line := fmt.Sprintf("[%*d] run %d of %d asked 1\n", len(fmt.Sprint(count)), index, index, count)
		if result.Code != index%7 || result.Error != nil || string(name) != fmt.Sprintf("n-%d\n", index) || !strings.Contains(r.Stderr, line) {
			t.Errorf("run %d: %+v, with the artifact %q", index, result, name)
		}
	}
	expectNothingLeft(h)
}

func TestScriptsCanRepeatAndSelect(t *testing.T) {
	h := rig.New(t)
	create := []string{"create", "a", "--if-missing", "--label", "job=1", "--label", "ci"}
	one, other := h.Start(h.Command(create...)), h.Start(h.Command(create...))
	for _, r := range []rig.Result{one(), other()} {
		if r.Code != 0 || r.Stdout != "a\n" || strings.ContainsAny(r.Stderr, "\x1b\r") {
			t.Fatal(r)
		}
	}
	h.Sh("a", "echo work >file")
	h.Sbx(create...)
	h.Expect("a", "cat file", "work")
	h.Sbx("create", "b", "--label", "job=2", "--label", "ci")
	h.Sbx("create", "c")

	rig.Equal(t, "by key", h.Sbx("ls", "-q", "--label", "ci"), "a\nb")
	rig.Equal(t, "by both", h.Sbx("ls", "-q", "-l", "ci", "-l", "job=2"), "b")
	h.Sbx("pause", "--label", "job=1")
	h.Sbx("stop", "--label", "job=2")
	rig.Equal(t, "states", h.States(), "a=paused b=stopped c=running")
	h.Refused(2, "needs a key", "rm", "--label", "")
	h.Refused(2, "not both", "rm", "c", "--label", "ci")
	h.Sbx("rm", "--label", "job=3")
	h.Sbx("rm", "--label", "ci")
	h.Sbx("rm", "--ignore-missing", "a", "c")
	rig.Equal(t, "states", h.States(), "")
}
