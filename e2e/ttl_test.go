package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// backdate makes the deadline in a record pass while no daemon runs.
func backdate(h *rig.Host, record ...string) {
	h.T.Helper()
	h.Sbx("daemon", "stop")
	path := filepath.Join(h.Home, filepath.Join(record...))
	data, err := os.ReadFile(path)
	rig.Must(h.T, err)
	data = regexp.MustCompile(`"expires_at": "\d{4}-\d\d-\d\d`).ReplaceAll(data, []byte(`"expires_at": "2001-01-01`))
	data = regexp.MustCompile(`(?m)^\s*"crc32":.*\n`).ReplaceAll(data, nil)
	rig.Must(h.T, os.WriteFile(path, data, 0o600))
}

func TestTTL(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	config := filepath.Join(h.Dir, "config.toml")
	rig.Must(t, os.WriteFile(config, []byte("idle = \"2h\"\nttl = \"1d\"\non-expire = \"delete\"\n"), 0o600))
	made := rig.JSON[api.Workspace](h.With("SBX_CONFIG="+config, "SBX_ON_EXPIRE=stop"), "create", "api", "--ttl", "8h")
	if left := time.Until(*made.ExpiresAt); made.IdleMS != 7_200_000 || made.OnExpire != "stop" || left > 8*time.Hour || left < 7*time.Hour {
		t.Fatalf("got %+v", made)
	}
	pid := h.Sh("api", "echo work >~/file; setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $!")

	t.Run("bad input", func(t *testing.T) {
		h := h.In(t)
		h.Refused(2, "has no unit", "ttl", "api", "--ttl", "30")
		h.Refused(2, "cannot be 5 ms", "create", "--idle", "5ms")
		h.Refused(2, "explode", "create", "--on-expire", "explode")
		h.Refused(2, "both set and extended", "ttl", "api", "--ttl", "1h", "--extend", "1h")
		h.Refused(1, "no workspace", "ttl", "nobody", "--ttl", "1h")
	})

	t.Run("only ttl moves the deadline, and only resume lifts a hold", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("snapshot", "api", "ready")
		h.Sbx("pause", "--hold", "api")
		h.Sbx("daemon", "stop")
		h.Refused(125, "is held", "exec", "api", "--", "true")
		fork := rig.JSON[[]api.Workspace](h, "fork", "api", "child")[0]
		if fork.IdleMS != made.IdleMS || fork.OnExpire != "stop" || !fork.ExpiresAt.After(*made.ExpiresAt) || fork.Held {
			t.Errorf("the fork has %+v", fork)
		}
		h.Sbx("rm", "child")
		rig.Equal(t, "held", h.Info("api").Held, true)
		h.Sbx("snapshot", "restore", "api", "ready")
		h.Sbx(append([]string{"snapshot", "rm"}, strings.Fields(h.Sbx("snapshot", "ls", "-q"))...)...)
		extended := rig.JSON[api.Workspace](h, "ttl", "api", "--extend", "90m")
		rig.Equal(t, "extension", extended.ExpiresAt.Sub(*made.ExpiresAt), 90*time.Minute)
	})

	t.Run("it warns, fires with the daemon dead, and fires once", func(t *testing.T) {
		h := h.In(t)
		shell := h.Terminal(h.Command("ssh", "api"))
		shell.Type("echo $((6*7))x\n")
		shell.Await("42x")
		h.Sbx("ttl", "api", "--ttl", "50s", "--on-expire", "pause")
		shell.Await("and will be paused")
		h.Sbx("ttl", "api", "--ttl", "2s")
		h.Daemon().Signal(syscall.SIGKILL)
		shell.Await("it has expired")
		h.Refused(125, "has expired", "exec", "api", "--", "true")
		if w := h.Info("api"); w.State != api.Paused || !w.Held || w.ExpiresAt != nil || w.ExpiredAt == nil {
			t.Errorf("got %+v", w)
		}
		h.Sbx("resume", "api")
		h.Sbx("pause", "api")
		h.Expect("api", "kill -0 "+pid+" && cat ~/file", "work")
	})

	t.Run("it fires on a paused workspace, also when it is late", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("pause", "api")
		h.Sbx("ttl", "api", "--ttl", "1h", "--on-expire", "stop")
		backdate(h, "workspaces", "api", "timers.json")
		h.Refused(125, "has expired", "exec", "api", "--", "true")
		awaitState(h, "api", api.Stopped)
	})

	t.Run("a damaged record is mended", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("pause", "api") // after the expiry's last step
		rig.Must(t, os.WriteFile(filepath.Join(h.Home, "workspaces", "api", "timers.json"), []byte("{"), 0o600))
		rig.Equal(t, "it is reported", strings.Contains(h.Info("api").Problem, "no timers"), true)
		rig.Equal(t, "problem", rig.JSON[api.Workspace](h, "ttl", "api", "--idle", "1h").Problem, "")
	})

	t.Run("a deletion is whole or not at all, and keeps a snapshot for a week", func(t *testing.T) {
		h := h.In(t)
		pid := h.Sh("api", "echo unsynced >>~/file; setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo $!")
		h.Arm("snapshot-staged", "fail")
		h.Sbx("ttl", "api", "--ttl", "1s", "--on-expire", "delete")
		h.Eventually("the failure is shown", func() bool { return strings.Contains(h.Info("api").Problem, "expiry failed") })
		rig.Equal(t, "workspaces", h.States(), "api=paused")
		rig.Equal(t, "snapshots", h.Sbx("snapshot", "ls", "-q"), "")

		h.Sbx("daemon", "stop")
		proceed := h.Arm("expiry-kept", "wait")
		h.Sbx("ls")
		h.AwaitStep("expiry-kept")
		h.Daemon().Signal(syscall.SIGKILL)
		h.Eventually("the daemon has gone", func() bool { return len(h.Processes()) == 0 })
		proceed()
		h.Eventually("it is deleted", func() bool { return h.States() == "" })
		kept := rig.JSON[[]api.Snapshot](h, "snapshot", "ls")
		if len(kept) != 1 || kept[0].ExpiresAt.Sub(kept[0].CreatedAt).Round(time.Hour) != 7*24*time.Hour {
			t.Fatalf("kept %+v", kept)
		}
		if back := rig.JSON[api.Workspace](h.With("SBX_IDLE=off"), "create", "api", "--from", kept[0].Name); back.ExpiresAt != nil || back.IdleMS != 0 {
			t.Errorf("got %+v", back)
		}
		h.Sbx("snapshot", "api", "mine")
		backdate(h, "snapshots", kept[0].Name, "snapshot.json")
		h.Eventually("only the kept snapshot is removed", func() bool { return h.Sbx("snapshot", "ls", "-q") == "mine" })
		h.Expect("api", "kill -0 "+pid+" && cat ~/file", "work\nunsynced")
	})
}
