package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// modelled is what a workspace or a snapshot must hold.
type modelled struct {
	state api.State
	// disk is every write that was acknowledged, and memory those since the last boot.
	disk, memory string
}

func (m modelled) woken() modelled {
	if m.state == api.Stopped {
		m.memory = ""
	}
	m.state = api.Running
	return m
}

func setting(name string, usual int) int {
	if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return n
	}
	return usual
}

// Random operations on real guests, against a model. $SBX_TEST_SEED and
// $SBX_TEST_STEPS choose another or a longer walk.
func TestLifecycleAgainstAModel(t *testing.T) {
	t.Parallel()
	seed := setting("SBX_TEST_SEED", 1)
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	pick := func(from map[string]modelled) string {
		return slices.Sorted(maps.Keys(from))[random.IntN(len(from))]
	}
	h := rig.New(t)
	workspaces := map[string]modelled{h.Sbx("create", "w"): {state: api.Running}}
	snapshots := map[string]modelled{h.Sbx("snapshot", "w", "s"): {state: api.Running}}
	write := func(name, mark string) {
		w := workspaces[name].woken()
		w.disk, w.memory = w.disk+mark, w.memory+mark
		h.Expect(name, fmt.Sprintf("printf %s | tee -a log >>/dev/shm/log; cat log; echo; cat /dev/shm/log", mark), w.disk+"\n"+w.memory)
		workspaces[name] = w
	}

	for step := range setting("SBX_TEST_STEPS", 40) {
		name, snapshot, fresh := pick(workspaces), pick(snapshots), fmt.Sprint("n", step)
		w := workspaces[name]
		operations := strings.Fields("write write write pause stop start fork from snapshot restore rm forget crash restart")
		operation := operations[random.IntN(len(operations))]
		t.Logf("seed %d, step %d: %s, on %s and %s", seed, step, operation, name, snapshot)
		switch {
		case operation == "pause":
			if h.Sbx("pause", name); w.state == api.Running {
				w.state = api.Paused
			}
			workspaces[name] = w
		case operation == "stop":
			h.Sbx("stop", name)
			workspaces[name] = modelled{api.Stopped, w.disk, ""}
		case operation == "start":
			h.Sbx("start", name)
			workspaces[name] = w.woken()
		case operation == "fork" && len(workspaces) < 4:
			workspaces[h.Sbx("fork", name, fresh)] = w.woken()
		case operation == "from" && len(workspaces) < 4:
			workspaces[h.Sbx("create", fresh, "--from", snapshot)] = snapshots[snapshot].woken()
		case operation == "snapshot":
			snapshots[h.Sbx("snapshot", name, fresh)] = w
		case operation == "restore":
			snapshots[h.Sbx("snapshot", "restore", name, snapshot)] = w
			workspaces[name] = snapshots[snapshot].woken()
		case operation == "rm" && len(workspaces) > 1:
			h.Sbx("rm", name)
			delete(workspaces, name)
		case operation == "forget" && len(snapshots) > 1:
			h.Sbx("snapshot", "rm", snapshot)
			delete(snapshots, snapshot)
		case operation == "crash" && w.state == api.Running:
			h.Sh(name, "sync")
			h.ProcessesOf(name)[random.IntN(2)].Signal(syscall.SIGKILL)
			awaitState(h, name, api.Stopped)
			workspaces[name] = modelled{api.Stopped, w.disk, ""}
		case operation == "restart":
			h.Daemon().Signal(syscall.SIGKILL)
		default:
			write(name, fresh+".")
		}
		var want []string
		for _, name := range slices.Sorted(maps.Keys(workspaces)) {
			want = append(want, name+"="+string(workspaces[name].state))
		}
		rig.Equal(t, "states", h.States(), strings.Join(want, " "))
	}
	for name := range workspaces {
		write(name, "end")
	}
	expectNoLeftovers(h)
}
