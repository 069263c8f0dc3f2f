package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

func TestResize(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "box", "--cpus", "1", "--memory", "256M", "--disk", "256M")
	h.Sh("box", "echo kept >~/file")
	h.Sbx("snapshot", "box", "small")
	const fits = "dd if=/dev/zero of=$HOME/big bs=1M count=300 conv=fsync 2>/dev/null && echo fits || echo full"
	h.Expect("box", fits, "full")

	// A full disk must not keep it from being stopped, started, or given more room.
	h.Sbx("stop", "box")
	h.Expect("box", "cat ~/file", "kept")
	cpus := min(2, runtime.NumCPU())
	pending := rig.JSON[api.Workspace](h, "resize", "box", "--cpus", strconv.Itoa(cpus), "--memory", "512M", "--disk", "40G")
	rig.Equal(t, "the memory of the running machine", pending.MemoryBytes, 256<<20)
	rig.Equal(t, "the next size", *pending.NextSize, api.Size{CPUs: cpus, MemoryBytes: 512 << 20, DiskBytes: 40 << 30})
	h.Sbx("stop", "box")
	h.Arm("resize-grown", "kill")
	rig.Equal(t, "the exit code", h.Try("start", "box").Code, 1)

	// Under gVisor a guest has no more room than its host.
	free, err := host.FreeDisk(h.Home)
	rig.Must(t, err)
	size := `echo $(cat ~/file) $(nproc) $(awk '/MemTotal/ {print int($2/1024/300)}' /proc/meminfo) $(df -BG --output=avail ~ | awk 'NR == 2 {print ($1+0 >= ` + strconv.FormatInt(min(35, max(free>>31, 2)), 10) + `)}')`
	large := "kept " + strconv.Itoa(cpus) + " 1 1"
	h.Expect("box", size, large)
	h.Expect("box", fits+"; rm ~/big", "fits")
	rig.Equal(t, "the next size", h.Info("box").NextSize, nil)
	h.Expect(h.Sbx("fork", "box", "child"), size, large)
	h.Sbx("rm", "child")
	h.Refused(2, "cannot shrink", "resize", "box", "--disk", "1G")
	h.Refused(1, "more than the host's", "resize", "box", "--memory", "100T")
	h.Refused(2, "no new size", "resize", "box")

	// The snapshot's processes need the machine that they were on.
	h.Sbx("snapshot", "restore", "box", "small")
	h.Expect("box", size, "kept 1 0 0")
}

// TestAbuseHurtsOnlyItsWorkspace takes all of a small workspace's CPU for a while.
func TestAbuseHurtsOnlyItsWorkspace(t *testing.T) {
	h := rig.New(t)
	for _, name := range []string{"abuser", "bystander"} {
		h.Sbx("create", name, "--cpus", "1", "--memory", "256M", "--disk", "256M")
	}
	startCounter(h, "bystander")
	h.Sh("abuser", "echo kept >~/file; sync")
	asked := 0
	recovers := func(h *rig.Host) {
		asked++
		expectCount(h, "bystander", asked)
		h.Sbx("stop", "abuser")
		h.Expect("abuser", "cat ~/file", "kept")
	}
	t.Run("a memory hog", func(t *testing.T) {
		h := h.In(t)
		expectIn(h, h.Try("exec", "abuser", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=1G", "count=1").Stderr, "memory exhausted")
		// It would stop by itself at a gigabyte.
		r := h.Try("exec", "abuser", "--", "perl", "-e", `push @all, "x" x (1 << 20) for 1 .. 1024`)
		rig.Equal(t, "the exit code of a process that grows", r.Code, 128+int(syscall.SIGKILL))
		recovers(h)
	})
	t.Run("a flood on the console", func(t *testing.T) {
		h := h.In(t)
		h.Try("exec", "abuser", "--user", "root", "--timeout", "3s", "--", "sh", "-c", "yes flood | head -c 20M >/proc/1/fd/2")
		expectIn(h, h.Sbx("logs", "abuser")[:4096], "flood")
		logs, err := filepath.Glob(filepath.Join(h.Home, "workspaces", "abuser", "console.log*"))
		rig.Must(t, err)
		if len(logs) == 0 || len(logs) > 2 {
			t.Fatalf("the logs are %q", logs)
		}
		for _, log := range logs {
			if info, err := os.Stat(log); err != nil || info.Size() > 2<<20 {
				t.Errorf("the logs are %q, one being %v", logs, info)
			}
		}
		recovers(h)
	})
	t.Run("a fork bomb", func(t *testing.T) {
		rig.Long(t)
		h := h.In(t)
		// It would stop by itself at 8191 processes.
		r := h.Try("exec", "abuser", "--user", "root", "--timeout", "10s", "--", "bash", "-c",
			`echo begun; f() { if (($1)); then f $(($1-1)) & f $(($1-1)) & fi; sleep 30; }; f 12 2>/dev/null`)
		if r.Stdout != "begun\n" || r.Code == 0 {
			t.Fatalf("want it to begin, and to be ended: %s", r)
		}
		recovers(h)
	})
}
