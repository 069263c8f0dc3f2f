package workspace

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
)

// contents are the marks that were written to a guest: all of them, and those since its boot.
type contents struct{ files, processes string }

// A model is the workspaces by name, the snapshots by "@" and their name, and the
// removed workspaces by their name and a "~" for each, from the last removal back.
type model map[string]contents

func isRemoved(name string) bool { return strings.HasSuffix(name, "~") }

func (m model) remove(name string) {
	m.keep(name+"~", contents{files: m[name].files})
	delete(m, name)
}

func (m model) keep(key string, c contents) {
	if older, taken := m[key]; taken {
		m.keep(key+"~", older)
	}
	m[key] = c
}

func (m model) undelete(name string) contents {
	key := name + "~"
	last := m[key]
	delete(m, key)
	if _, more := m[key+"~"]; more {
		m[key] = m.undelete(key)
	}
	return last
}

// An operation is a call of the manager, and what it must make of the model.
type operation struct {
	run    func() error
	change func(model)
	// ends are the states in which it leaves workspaces.
	ends map[string]api.State
}

func errorOf[T any](_ T, err error) error { return err }

// operation parses words like those of the command line.
func (h *fakeHost) operation(line string) operation {
	ctx, words := h.t.Context(), append(strings.Fields(line), "", "")
	a, b := words[1], words[2]
	op := operation{change: func(model) {}, ends: map[string]api.State{}}
	switch words[0] {
	case "create":
		op.run = func() error { return errorOf(h.manager.Create(ctx, api.CreateRequest{Name: a, Template: "empty"})) }
		op.change, op.ends[a] = func(m model) { m[a] = contents{} }, api.Running
	case "create-from":
		op.run = func() error { return errorOf(h.manager.Create(ctx, api.CreateRequest{Name: a, From: b})) }
		op.change, op.ends[a] = func(m model) { m[a] = m["@"+b] }, api.Running
	case "fork":
		op.run = func() error { return errorOf(h.manager.Fork(ctx, a, api.ForkRequest{Name: b, Count: 2})) }
		op.change, op.ends[b+"-1"], op.ends[b+"-2"] = func(m model) { m[b+"-1"], m[b+"-2"] = m[a], m[a] }, api.Running, api.Running
	case "pause":
		op.run = func() error { return errorOf(h.manager.Pause(ctx, a)) }
		if h.guestIn(h.home.Workspace(a)) != nil {
			op.ends[a] = api.Paused
		}
	case "start":
		op.run, op.ends[a] = func() error { return errorOf(h.manager.Start(ctx, a)) }, api.Running
	case "stop":
		op.run = func() error { return errorOf(h.manager.Stop(ctx, a)) }
		op.change, op.ends[a] = func(m model) { m[a] = contents{files: m[a].files} }, api.Stopped
	case "rm":
		op.run = func() error { return h.manager.Remove(ctx, a, api.RemoveRequest{}) }
		op.change = func(m model) { m.remove(a) }
	case "rm-force":
		op.run = func() error { return h.manager.Remove(ctx, a, api.RemoveRequest{Force: true}) }
		op.change = func(m model) { delete(m, a) }
	case "undelete":
		op.run = func() error { return errorOf(h.manager.Undelete(ctx, a, api.UndeleteRequest{As: b})) }
		op.change, op.ends[cmp.Or(b, a)] = func(m model) { m[cmp.Or(b, a)] = m.undelete(a) }, api.Stopped
	case "rename":
		op.run = func() error { return errorOf(h.manager.Rename(ctx, a, api.RenameRequest{Name: b})) }
		op.change = func(m model) {
			m[b] = m[a]
			delete(m, a)
		}
		if w, err := h.manager.Get(a); err == nil {
			op.ends[b] = w.State
		}
	case "set":
		op.run = func() error { return errorOf(h.manager.Set(ctx, a, setAll(b))) }
	case "snapshot":
		op.run = func() error { return errorOf(h.manager.Snapshot(ctx, a, api.SnapshotRequest{Name: b})) }
		op.change = func(m model) { m["@"+b] = m[a] }
	case "restore":
		op.run = func() error { return errorOf(h.manager.Restore(ctx, a, api.RestoreRequest{Snapshot: b})) }
		op.change, op.ends[a] = func(m model) { m[a], m[keptByRestore] = m["@"+b], m[a] }, api.Running
	case "import":
		var archive bytes.Buffer
		h.must(h.manager.Snapshots().Export(ctx, a, &archive))
		op.run = func() error { return errorOf(h.manager.Import(ctx, b, &archive)) }
		op.change = func(m model) { m["@"+b] = m["@"+a] }
	case "forget":
		op.run = func() error { return h.manager.Snapshots().Remove(a) }
		op.change = func(m model) { delete(m, "@"+a) }
	case "prune":
		op.run = func() error { return errorOf(h.manager.Prune(ctx)) }
		op.change = func(m model) { maps.DeleteFunc(m, func(name string, _ contents) bool { return isRemoved(name) }) }
	}
	return op
}

// keptByRestore stands in a model for the snapshot whose name has the time in it.
const keptByRestore = "@before-restore"

// write is a command in a guest.
func (h *fakeHost) write(name, mark string) {
	h.must(errorOf(h.manager.Start(h.t.Context(), name)))
	dir := h.home.Workspace(name)
	h.guestIn(dir).processes += mark
	h.must(os.WriteFile(filesIn(dir.Machine().Disk()), []byte(h.read(dir.Machine()).files+mark), 0o600))
}

func (h *fakeHost) read(dir layout.Machine) contents {
	files, err := os.ReadFile(filesIn(dir.Disk()))
	h.must(err)
	if !machine.HasMemory(dir) {
		return contents{files: string(files)}
	}
	memory, err := readMemory(dir)
	h.must(err)
	return contents{string(files), memory.Processes}
}

// observe reads all that there is, without waking anything. It removes what a restore has kept.
func (h *fakeHost) observe() (model, map[string]api.State) {
	found, states := model{}, map[string]api.State{}
	workspaces, err := h.manager.List()
	h.must(err)
	running := 0
	for _, w := range workspaces {
		dir := h.home.Workspace(w.Name)
		if states[w.Name] = w.State; w.State == api.Creating || w.State == api.Broken {
			h.t.Fatalf("%s is %s: %s", w.Name, w.State, w.Problem)
		}
		found[w.Name] = h.read(dir.Machine())
		if g := h.guestIn(dir); g != nil {
			found[w.Name] = contents{found[w.Name].files, g.processes}
			running++
		}
	}
	if running != len(h.guests) {
		h.t.Fatalf("%d guests run, and %d workspaces", len(h.guests), running)
	}
	removed, err := h.manager.Removed()
	h.must(err)
	for _, w := range removed {
		found.keep(w.Name+"~", contents{files: h.read(h.home.RemovedWorkspace(w.ID).Machine()).files})
	}
	snapshots, err := h.manager.Snapshots().List()
	h.must(err)
	for _, s := range snapshots {
		held := h.read(h.home.Snapshot(s.Name).Machine())
		if !strings.Contains(s.Name, "before-restore") {
			found["@"+s.Name] = held
			continue
		}
		found[keptByRestore] = held
		h.must(h.manager.Snapshots().Remove(s.Name))
	}
	return found, states
}

// try checks the guarantees for one operation: it happens whole or not at all, an
// acknowledged one has happened, and only a guest that was killed loses its processes.
func (h *fakeHost) try(before model, line, what string, step int) (now model, struck string) {
	op, after := h.operation(line), maps.Clone(before)
	op.change(after)
	// A snapshot keeps its processes whatever is killed, and so does a sleeping workspace that the operation leaves alone.
	involved, running := map[string]bool{}, map[string]bool{}
	for name := range op.ends {
		involved[name] = true
	}
	for name := range before {
		if !strings.HasPrefix(name, "@") {
			involved[name] = involved[name] || slices.Contains(strings.Fields(line), name)
			running[name] = h.guestIn(h.home.Workspace(name)) != nil
		}
	}
	struck, err := h.run(op.run, what, step)
	if struck == "" && err != nil {
		h.t.Fatalf("%s: %v", line, err)
	}
	if struck == failure || struck == killSupervisor {
		// What a failure left in the scratch directory is for the next sweep.
		h.must(h.manager.machines.Sweep())
	}
	now, states := h.observe()
	fits := func(want model) bool {
		for name, want := range want {
			killed := struck == killSupervisor && involved[name] || struck == killAll && (involved[name] || running[name])
			if got, exists := now[name]; !exists || got != want && (!killed || got != contents{files: want.files}) {
				return false
			}
		}
		return len(now) == len(want)
	}
	// A restore that is cut short may have kept the old state and not yet replaced it.
	kept := maps.Clone(before)
	if state, restores := after[keptByRestore]; restores {
		kept[keptByRestore] = state
	}
	// A prune that is cut short has deleted only some of the removed workspaces.
	if strings.HasPrefix(line, "prune") {
		kept = maps.Clone(after)
		for name, held := range now {
			if isRemoved(name) && slices.Contains(slices.Collect(maps.Values(before)), held) {
				kept[name] = held
			}
		}
	}
	if !fits(after) && (err == nil || !fits(before) && !fits(kept)) {
		h.t.Fatalf("%s, with %q at step %d, gave the error %v\nbefore %v\n   now %v\n after %v", line, struck, step, err, before, now, after)
	}
	for name, want := range op.ends {
		if err == nil && struck != killSupervisor && states[name] != want {
			h.t.Fatalf("%s, with %q at step %d, left %s %s", line, struck, step, name, states[name])
		}
	}
	for _, dir := range []string{h.home.Scratch(), h.home.Pending()} {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			h.t.Fatalf("%s, with %q at step %d, left %v in %s: %v", line, struck, step, left, dir, err)
		}
	}
	delete(now, keptByRestore)
	return now, struck
}

func TestEveryStepOfTheLifecycleCanFailOrBeKilled(t *testing.T) {
	for _, c := range []struct{ before, line string }{
		{"prune", "create b"}, {"", "create b"}, {"", "create-from b s"},
		{"", "fork a b"}, {"pause a", "fork a b"}, {"", "snapshot a t"}, {"pause a", "snapshot a t"},
		{"", "pause a"}, {"pause a", "start a"}, {"stop a", "start a"}, {"", "stop a"}, {"pause a", "stop a"},
		{"", "restore a s"}, {"", "import s t"}, {"snapshot a t", "forget t"}, {"create b", "rm-force b"}, {"create-from b s; rm b", "prune"},
		{"create-from b s", "rm b"}, {"create-from b s; pause b", "rm b"}, {"create b; rm b; create-from b s", "rm b"},
		{"create-from b s; rm b", "undelete b"}, {"create b; rm b; create-from b s; rm b; create b", "undelete b c"},
		{"create-from b s", "rename b c"}, {"create-from b s; pause b", "rename b c"},
	} {
		t.Run(strings.TrimPrefix(c.before+", "+c.line, ", "), func(t *testing.T) {
			h := newFakeHost(t)
			h.must(h.operation("create a").run())
			h.write("a", "old ")
			h.must(h.operation("snapshot a s").run())
			injected := map[string]int{}
			for _, what := range faults {
				for step, struck := 0, what; struck != ""; step++ {
					h.write("a", "new ")
					for line := range strings.FieldsFuncSeq(c.before, func(r rune) bool { return r == ';' }) {
						h.must(h.operation(line).run())
					}
					now, _ := h.observe()
					now, struck = h.try(now, c.line, what, step)
					injected[struck]++
					for name := range now {
						if snapshot, is := strings.CutPrefix(name, "@"); is && snapshot != "s" {
							h.must(h.operation("forget " + snapshot).run())
						} else if !is && name != "a" && !isRemoved(name) {
							h.must(h.operation("rm-force " + name).run())
						}
					}
					h.must(h.manager.purgeRemoved(t.Context(), "", func(removedWorkspace) bool { return true }))
				}
			}
			if t.Log(injected); injected[failure] == 0 || injected[killDaemon] == 0 || injected[killAll] == 0 {
				t.Error("the operation has no step to aim at")
			}
		})
	}
}

func setting(t *testing.T, name string, usual int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(usual)))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}

// $SBX_TEST_OPERATIONS, $SBX_TEST_KILLS and $SBX_TEST_SEED choose a longer or another run.
func TestSeededOperationsAmidKills(t *testing.T) {
	operations, kills := setting(t, "SBX_TEST_OPERATIONS", 500), setting(t, "SBX_TEST_KILLS", 100)
	random := rand.New(rand.NewPCG(uint64(setting(t, "SBX_TEST_SEED", 1)), 0))
	h, now, ran, struck := newFakeHost(t), model{}, map[string]int{}, map[string]int{}
	verbs := strings.Fields("create create-from fork pause start stop rm rm-force undelete rename set snapshot restore import forget prune write")
	done, killed := 0, 0
	for done < operations || killed < kills {
		var workspaces, snapshots, removed []string
		for _, name := range slices.Sorted(maps.Keys(now)) {
			if snapshot, is := strings.CutPrefix(name, "@"); is {
				snapshots = append(snapshots, snapshot)
			} else if isRemoved(name) {
				removed = append(removed, strings.TrimRight(name, "~"))
			} else {
				workspaces = append(workspaces, name)
			}
		}
		verb, fresh := verbs[random.IntN(len(verbs))], fmt.Sprint("n", done)
		args, possible := chooseArguments(random, verb, fresh, workspaces, snapshots, removed)
		switch {
		case !possible:
			continue
		case verb == "write":
			h.write(args, fresh)
			now[args] = contents{now[args].files + fresh, now[args].processes + fresh}
		default:
			what := ""
			if killed*operations <= done*kills {
				what = faults[random.IntN(len(faults))]
			}
			now, what = h.try(now, verb+" "+args, what, random.IntN(1+random.IntN(40)))
			if struck[what]++; what != "" && what != failure {
				killed++
			}
		}
		ran[verb]++
		// Audit logs are kept for a month, and each prune weighs them all.
		if done++; done%1000 == 0 {
			logs, _ := filepath.Glob(filepath.Join(string(h.home), "audit", "*"))
			for _, log := range logs {
				h.must(os.RemoveAll(log))
			}
		}
	}
	t.Logf("%d operations and %d kills: %v %v", done, killed, ran, struck)
	if len(ran) != len(verbs) {
		t.Errorf("only these ran: %v", ran)
	}
	for _, what := range faults {
		if kills > 0 && struck[what] == 0 {
			t.Errorf("%s never happened", what)
		}
	}
}

// chooseArguments keeps to a few workspaces and snapshots, so that operations meet the same ones.
func chooseArguments(random *rand.Rand, verb, fresh string, workspaces, snapshots, removed []string) (args string, possible bool) {
	possible = true
	pick := func(from []string) string {
		if len(from) == 0 {
			possible = false
			return ""
		}
		return from[random.IntN(len(from))]
	}
	add := func(to []string) string {
		possible = possible && len(to) < 4
		return fresh
	}
	switch verb {
	case "create":
		// The name of a removed one, where that is free, so that some are removed twice.
		if args = add(workspaces); len(removed) > 0 && !slices.Contains(workspaces, removed[0]) {
			args = removed[0]
		}
	case "undelete":
		if args = pick(removed); slices.Contains(workspaces, args) {
			args += " " + fresh
		}
		add(workspaces)
	case "create-from":
		args = add(workspaces) + " " + pick(snapshots)
	case "rename", "set":
		args = pick(workspaces) + " " + fresh
	case "fork":
		args = pick(workspaces) + " " + add(workspaces)
	case "snapshot":
		args = pick(workspaces) + " " + add(snapshots)
	case "restore":
		args = pick(workspaces) + " " + pick(snapshots)
	case "import":
		args = pick(snapshots) + " " + add(snapshots)
	case "forget":
		args = pick(snapshots)
	case "prune":
	default:
		args = pick(workspaces)
	}
	return args, possible
}
