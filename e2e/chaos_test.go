package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// A ledger is the model of a workspace or a snapshot: the writes that it must
// have, because they were acknowledged, and those that it may have.
type ledger struct{ must, may map[string]bool }

func (l ledger) copy() ledger { return ledger{maps.Clone(l.must), maps.Clone(l.may)} }

// fault says how contents differ from the model.
func (l ledger) fault(marks []string) string {
	for _, mark := range marks {
		if !l.may[mark] {
			return fmt.Sprintf("it has %q, which was never written to it", mark)
		}
	}
	for mark := range l.must {
		if !slices.Contains(marks, mark) {
			return "it has lost the acknowledged write " + mark
		}
	}
	return ""
}

// chaos is what the workers and the killer share.
type chaos struct {
	h *rig.Host

	mu      sync.Mutex
	common  ledger // of the workspace that all the workers use at once
	clients map[*os.Process]bool
	kills   map[string]int
	// succeeded has the kinds of operation that were acknowledged, and calmFailures counts those that failed after the last kill.
	succeeded, calmFailures map[string]int
	// damaged counts the workspaces that had a file spoiled, by what came of it.
	damaged map[string]int

	killing atomic.Bool

	operations, failures, checks atomic.Int64
}

// TestOperationsAmidKills runs random operations from several workers, while another kills whatever it finds, and spoils files.
// $SBX_TEST_OPERATIONS, $SBX_TEST_KILLS and $SBX_TEST_SEED choose a longer or another run.
func TestOperationsAmidKills(t *testing.T) {
	seed, operations, kills := uint64(setting("SBX_TEST_SEED", 1)), setting("SBX_TEST_OPERATIONS", 90), setting("SBX_TEST_KILLS", 12)
	h := rig.New(t, "SBX_POOL=1", "SBX_MEMORY=256M")
	c := &chaos{h: h, common: ledger{map[string]bool{}, map[string]bool{}}, clients: map[*os.Process]bool{}, kills: map[string]int{}}
	c.succeeded, c.calmFailures, c.damaged = map[string]int{}, map[string]int{}, map[string]int{}
	h.Sbx("create", "common")
	c.killing.Store(true)
	var workers sync.WaitGroup
	var all []*worker
	for id := range uint64(3) {
		w := &worker{chaos: c, id: id, random: rand.New(rand.NewPCG(seed, id)), workspaces: map[string]ledger{}, snapshots: map[string]ledger{}}
		all = append(all, w)
		workers.Go(func() {
			for !t.Failed() && (c.killing.Load() || c.operations.Load() < int64(operations) || c.awaitsASuccess()) {
				w.step()
			}
		})
	}
	random := rand.New(rand.NewPCG(seed, 99))
	for done := 0; done < kills && !t.Failed(); time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond) {
		if c.operations.Load() >= int64(done*operations/kills) && c.kill(random) {
			done++
		}
	}
	c.killing.Store(false)
	workers.Wait()

	want := []string{"common"}
	for _, w := range all {
		for name, l := range w.snapshots {
			w.workspaces[h.Sbx("create", "--from", name)] = l
		}
		for name := range w.workspaces {
			w.check(name)
			want = append(want, name)
		}
	}
	all[0].check("common")
	slices.Sort(want)
	rig.Equal(t, "the workspaces", h.Sbx("ls", "-q"), strings.Join(want, "\n"))
	h.Sbx("daemon", "stop", "--pause")
	h.Sbx("doctor", "--state")
	expectOnlyWorkspaces(h)
	expectNoLeftovers(h)
	t.Logf("seed %d: %d operations, of which %d failed; %d checks against the model; kills: %v; successes: %v; damaged files: %v",
		seed, c.operations.Load(), c.failures.Load(), c.checks.Load(), c.kills, c.succeeded, c.damaged)
}

// kindOf names the operation in a command line.
func kindOf(args []string) string {
	switch {
	case args[0] == "snapshot" && (args[1] == "restore" || args[1] == "rm"):
		return "snapshot " + args[1]
	case slices.Contains(args, "--from"):
		return "create --from"
	}
	return args[0]
}

// awaitsASuccess keeps the run going until every kind of operation has succeeded. Kills and
// chance can deny a kind its turn, so only repeated failures after the last kill fail the test.
func (c *chaos) awaitsASuccess() (waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, kind := range []string{"exec", "pause", "stop", "start", "create", "create --from", "fork", "snapshot", "snapshot restore", "snapshot rm", "rm", "undelete"} {
		if c.succeeded[kind] > 0 {
			continue
		}
		waiting = true
		if c.calmFailures[kind] >= 5 {
			c.h.T.Errorf("%s never succeeded, even with nothing being killed", kind)
		}
	}
	return waiting || len(c.damaged) == 0
}

func (c *chaos) kill(random *rand.Rand) bool {
	kinds := strings.Fields("cli cli cli daemon daemon daemon supervisor supervisor supervisor runtime runtime runtime host")
	kind, processes := kinds[random.IntN(len(kinds))], c.h.Processes()
	var victims []func()
	for _, p := range processes {
		isRuntime := slices.ContainsFunc(processes, func(parent rig.Process) bool { return parent.PID == p.Parent && parent.IsSupervisor() })
		if kind == "host" || kind == "daemon" && p.IsDaemon() || kind == "supervisor" && p.IsSupervisor() || kind == "runtime" && isRuntime {
			victims = append(victims, func() { p.Signal(syscall.SIGKILL) })
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for p := range c.clients {
		if kind == "cli" || kind == "host" {
			victims = append(victims, func() { _ = p.Kill() })
		}
	}
	if len(victims) == 0 {
		return false
	}
	if kind != "host" {
		victims = victims[random.IntN(len(victims)):][:1]
	}
	for _, kill := range victims {
		kill()
	}
	c.kills[kind]++
	return true
}

// try runs a command that may be killed.
func (c *chaos) try(args ...string) rig.Result {
	cmd := c.h.Command(args...)
	wait := c.h.Start(cmd)
	c.mu.Lock()
	c.clients[cmd.Process] = true
	c.mu.Unlock()
	r := wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.clients, cmd.Process)
	return r
}

// insist repeats what must work whenever nothing is being killed.
func (c *chaos) insist(args ...string) string {
	var r rig.Result
	for range 12 {
		if r = c.h.Try(args...); r.Code == 0 {
			return r.Stdout
		}
	}
	c.h.T.Error(r)
	return ""
}

// A worker has workspaces and snapshots of its own, so that it knows what they should hold.
type worker struct {
	*chaos
	id                    uint64
	random                *rand.Rand
	steps                 int
	workspaces, snapshots map[string]ledger
}

// with gives do the model of a workspace, which others may be changing.
func (w *worker) with(name string, do func(ledger)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if name == "common" {
		do(w.common)
	} else {
		do(w.workspaces[name])
	}
}

// during gives the model of any instant at which do was running.
func (w *worker) during(name string, do func()) (l ledger) {
	w.with(name, func(now ledger) { l.must = maps.Clone(now.must) })
	do()
	w.with(name, func(now ledger) { l.may = maps.Clone(now.may) })
	return l
}

func (w *worker) read(name string) []string {
	w.checks.Add(1)
	return logMarks(w.insist("exec", name, "--", "sh", "-c", "touch log; cat log"))
}

// logMarks passes over zeros, which a crash may leave for a write that was never synced.
func logMarks(log string) []string { return strings.Fields(strings.ReplaceAll(log, "\x00", " ")) }

func (w *worker) check(name string) {
	var marks []string
	if fault := w.during(name, func() { marks = w.read(name) }).fault(marks); fault != "" {
		w.h.T.Errorf("%s: %s", name, fault)
	}
}

func (w *worker) pick(from map[string]ledger) string {
	if len(from) == 0 {
		return ""
	}
	return slices.Sorted(maps.Keys(from))[w.random.IntN(len(from))]
}

// operate reports whether a command was acknowledged. If not, it waits until the daemon is done with it.
func (w *worker) operate(name string, args ...string) (rig.Result, bool) {
	w.operations.Add(1)
	calm := !w.killing.Load()
	r := w.try(args...)
	w.mu.Lock()
	if r.Code == 0 {
		w.succeeded[kindOf(args)]++
	} else if calm {
		w.calmFailures[kindOf(args)]++
	}
	w.mu.Unlock()
	if r.Code != 0 {
		w.failures.Add(1)
		w.h.T.Logf("%q: %d %s", args, r.Code, r.Stderr)
		w.insist("ttl", name, "--idle", "30m")
	}
	return r, r.Code == 0
}

// exists waits for a workspace to be made or unmade.
func (w *worker) exists(name string) bool {
	for {
		var all []api.Workspace
		_ = json.Unmarshal([]byte(w.insist("ls", "--json")), &all) // insist has reported a failure
		if at := slices.IndexFunc(all, func(other api.Workspace) bool { return other.Name == name }); at < 0 || all[at].State != api.Creating {
			return at >= 0
		}
	}
}

func (w *worker) snapshotNames() []string { return strings.Fields(w.insist("snapshot", "ls", "-q")) }

func (w *worker) step() {
	w.steps++
	own, snapshot, fresh := w.pick(w.workspaces), w.pick(w.snapshots), fmt.Sprintf("w%d-%d", w.id, w.steps)
	name := own
	if own == "" || w.random.IntN(4) == 0 {
		name = "common"
	}
	made := func(acknowledged bool, l ledger) {
		if acknowledged || w.exists(fresh) {
			w.workspaces[fresh] = l
			w.check(fresh)
		}
	}
	operations := strings.Fields("write write write write check pause stop start create fork from snapshot restore rm undelete forget damage")
	var acknowledged bool
	switch operation, room := operations[w.random.IntN(len(operations))], len(w.workspaces) < 3; {
	case operation == "check":
		w.check(name)
	case operation == "pause" || operation == "stop" || operation == "start":
		w.operate(name, operation, name)
	case operation == "create" && room:
		_, acknowledged = w.operate("common", "create", fresh)
		made(acknowledged, ledger{map[string]bool{}, map[string]bool{}})
	case operation == "fork" && room:
		l := w.during(name, func() { _, acknowledged = w.operate(name, "fork", name, fresh) })
		made(acknowledged, l)
	case operation == "from" && room && snapshot != "":
		_, acknowledged = w.operate("common", "create", fresh, "--from", snapshot)
		made(acknowledged, w.snapshots[snapshot].copy())
	case operation == "snapshot" && len(w.snapshots) < 3:
		if l := w.during(name, func() { _, acknowledged = w.operate(name, "snapshot", name, fresh) }); acknowledged || slices.Contains(w.snapshotNames(), fresh) {
			w.snapshots[fresh] = l
		}
	case operation == "restore" && own != "" && snapshot != "" && len(w.snapshots) < 4:
		w.restore(own, snapshot)
	case operation == "rm" && own != "":
		if _, acknowledged = w.operate("common", "rm", "--force", own); !acknowledged {
			w.insist("rm", "--force", "--ignore-missing", own)
		}
		delete(w.workspaces, own)
	case operation == "undelete" && own != "":
		w.operate("common", "rm", own)
		// A removal whose client was killed may still be under way, and this waits for it.
		w.h.Try("ttl", own, "--idle", "30m")
		for tries := 0; !w.exists(own) && tries < 12; tries++ {
			w.operate("common", "undelete", own)
		}
		w.check(own)
	case operation == "damage" && own != "":
		w.damage(own, fresh+"-last")
	case operation == "forget" && snapshot != "":
		if _, acknowledged = w.operate("common", "snapshot", "rm", snapshot); !acknowledged {
			w.insist("snapshot", "rm", "--ignore-missing", snapshot)
		}
		delete(w.snapshots, snapshot)
	default:
		w.with(name, func(l ledger) { l.may[fresh] = true })
		if _, acknowledged = w.operate(name, "exec", name, "--", "sh", "-c", "echo "+fresh+" >>log && sync log ."); acknowledged {
			w.with(name, func(l ledger) { l.must[fresh] = true })
		}
	}
}

// restore must leave the old state or the new, and the old one somewhere.
func (w *worker) restore(name, snapshot string) {
	old, next := w.workspaces[name], w.snapshots[snapshot].copy()
	_, acknowledged := w.operate(name, "snapshot", "restore", name, snapshot)
	kept := false
	for _, other := range w.snapshotNames() {
		if _, known := w.snapshots[other]; !known && strings.HasPrefix(other, name+"-before-restore") {
			w.snapshots[other], kept = old.copy(), true
		}
	}
	switch marks := w.read(name); {
	case kept && next.fault(marks) == "":
		// Both may fit, and then what either may have can turn up.
		if !acknowledged {
			maps.Copy(next.may, old.may)
		}
		w.workspaces[name] = next
	case acknowledged || old.fault(marks) != "":
		w.h.T.Errorf("after a restore of %s (acknowledged: %t, kept: %t): %s; %s", name, acknowledged, kept, old.fault(marks), next.fault(marks))
	}
}
