package keeper_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/pkg/api"
)

// A weather is the faults of one run. Each has those of the one before.
type weather int

const (
	// In calm weather only the API server, the store and routers go away, and nodes are drained. Nothing may fail over.
	calm weather = iota
	// In rough weather nodes are killed, shut down, cut off and frozen.
	rough
	// In a storm, disks and objects are lost too.
	storm
)

// The seed settles what users and faults do. The order of goroutines that wake at the same instant is the runtime's.
func TestSeededUseAmidFaults(t *testing.T) {
	first, _ := strconv.ParseUint(cmp.Or(os.Getenv("SBX_TEST_SEED"), "1"), 10, 64)
	runs, _ := strconv.ParseUint(cmp.Or(os.Getenv("SBX_TEST_RUNS"), "3"), 10, 64)
	var mu sync.Mutex
	done := map[string]int{}
	for sky, name := range []string{"calm", "rough", "storm"} {
		for seed := first; seed < first+runs; seed++ {
			t.Run(fmt.Sprint(name, "-", seed), func(t *testing.T) {
				inWorld(t, seed, 3, func(w *world) {
					w.live(weather(sky), func(what string) { mu.Lock(); done[what]++; mu.Unlock() })
					w.mend()
					done["a kept copy"] += w.check(weather(sky))
				})
			})
		}
	}
	t.Log(done)
	for _, what := range []string{"create", "write", "pause", "rename", "remove", "apply", "delete", "a kept copy"} {
		if done[what] == 0 && os.Getenv("SBX_TEST_SEED") == "" {
			t.Errorf("no run had %s", what)
		}
	}
}

func (w *world) live(sky weather, did func(string)) {
	w.locked(func() {
		if w.flakiness = 0.02; sky >= rough {
			w.frailty = 0.001
		}
	})
	var users sync.WaitGroup
	for range 300 {
		time.Sleep(time.Duration(w.pick(1500)) * time.Millisecond)
		name, other, m := fmt.Sprint("w", w.pick(6)), fmt.Sprint("w", w.pick(8)), w.nodes[w.pick(len(w.nodes))]
		what := strings.Fields("create create create write write write write write write write write write pause pause rename remove apply delete fault fault")[w.pick(20)]
		if read(w, &read(w, &m.now).dead) && w.pick(6) == 0 {
			w.say("%s starts", m.name)
			w.boot(m)
		}
		users.Go(func() {
			err := map[string]func() error{
				"create": func() error { return w.create(m, name) },
				"write":  func() error { return w.write(name) },
				"pause":  func() error { return w.pause(name) },
				"rename": func() error { return w.rename(name, other) },
				"remove": func() error { return w.remove(other) },
				"apply":  func() error { return w.apply(name, cluster.WorkspaceSpec{}) },
				"delete": func() error { return w.deleteObject(other) },
				"fault":  func() error { return w.fault(sky, m, name) },
			}[what]()
			if err == nil && what != "fault" {
				w.say("did %s %s %s", what, name, other)
				did(what)
			}
		})
	}
	users.Wait()
}

func (w *world) fault(sky weather, m *machine, name string) error {
	p, lasts := read(w, &m.now), time.Duration(1+w.pick(30))*time.Second
	during := func(flag *bool) {
		set(w, flag, true)
		time.Sleep(lasts)
		set(w, flag, false)
	}
	faults := strings.Fields("api store router-cut router-frozen drain drain kill terminate cut cut freeze wipe vanish etcd")
	what := faults[w.pick([]int{calm: 6, rough: 11, storm: len(faults)}[sky])]
	w.say("fault: %s %s %s for %s", what, m.name, name, lasts)
	switch what {
	case "api":
		lasts /= 2
		during(&w.apiDown)
	case "store":
		during(&w.storeDown)
	case "router-cut":
		during(&w.routers[w.pick(2)].cut)
	case "router-frozen":
		during(&w.routers[w.pick(2)].frozen)
	case "drain":
		_ = w.drain(m, true)
		time.Sleep(lasts)
		return w.drain(m, false)
	case "kill":
		w.locked(p.kill)
	case "terminate":
		w.terminate(m)
	case "cut":
		lasts *= 2
		during(&p.cut)
	case "freeze":
		during(&p.frozen)
	case "wipe":
		w.locked(func() { m.now.kill(); m.disk = w.newDisk() })
	case "vanish":
		w.vanish(name)
	case "etcd":
		w.vanish()
	}
	return nil
}

// mend ends all faults, and leaves time to settle.
func (w *world) mend() {
	w.say("mending")
	w.locked(func() { w.flakiness, w.frailty = 0, 0 })
	for _, m := range w.nodes {
		w.until("a shutdown ends", func() bool { return !m.now.closing || m.now.dead })
		if read(w, &read(w, &m.now).dead) {
			w.boot(m)
		}
		w.until("a lease is there", func() bool { return w.tables["leases"].objects[m.name] != nil })
		w.must(w.drain(m, false))
	}
	time.Sleep(2 * time.Minute)
	for name := range w.lockedObjects() {
		_ = w.pause(name) // check says why one cannot be reached
	}
	for _, m := range w.nodes {
		w.hear(m.now.keeper.TellAll(""))
	}
	time.Sleep(10 * time.Second)
}

func (w *world) lockedObjects() (all map[string]cluster.Workspace) {
	w.locked(func() { all = w.objects() })
	return all
}

// check gives the number of copies that were kept as snapshots.
func (w *world) check(sky weather) (kept int) {
	changes := len(read(w, &w.tables["workspaces"].log))
	time.Sleep(time.Minute)
	w.mu.Lock()
	defer w.mu.Unlock()
	if more := len(w.tables["workspaces"].log) - changes; more > 0 {
		w.t.Errorf("%d objects were written while all workspaces slept", more)
	}
	objects, live, saved, disks := w.objects(), map[string]*guest{}, map[int]bool{}, map[*disk]bool{}
	for _, m := range w.nodes {
		disks[m.disk] = true
		for name, g := range m.disk.workspaces {
			s := objects[name].Status
			if live[g.id] != nil || s.ID != g.id || s.Node != m.name || s.State != g.state || g.state == api.Running || s.Problem != "" || s.Move != nil {
				w.t.Errorf("%s has %s as %+v, which is not the one copy that its object describes: %+v", m.name, name, g, s)
			} else if s.Backup == nil || !s.Backup.Current || w.store[s.Backup.Address] == nil || !slices.Equal(w.store[s.Backup.Address].writes, g.writes) {
				w.t.Errorf("%s sleeps, and its backup %+v is not all of it", name, s.Backup)
			}
			if live[g.id] = g; sky == calm && (g.boots > 0 || s.Recovered != nil || w.lives[g.id].removed) {
				w.t.Errorf("%s has lost its processes, failed over or come back, though no node failed: %+v", name, s)
			}
			delete(objects, name)
		}
		for name, g := range m.disk.snapshots {
			for _, n := range g.writes {
				saved[n] = true
			}
			kept++
			told := slices.ContainsFunc(w.told, func(notice string) bool { return strings.Contains(notice, name) })
			if !w.lives[g.id].removed && (sky == calm || sky == rough && !told) {
				w.t.Errorf("the snapshot %s was kept for no reason, or nobody was told", name)
			}
		}
	}
	for name, o := range objects {
		if sky < storm || o.Status.State != cluster.Lost || o.Status.Backup != nil {
			w.t.Errorf("the object %s has no workspace: %+v", name, o)
		}
	}
	for id, l := range w.lives {
		if live[id] == nil && !l.removed && sky < storm {
			w.t.Errorf("the workspace %s is gone", id)
		}
		for n, write := range l.writes {
			switch here := live[id] != nil && slices.Contains(live[id].writes, n); {
			case here, l.removed:
			case write.counted && sky < storm:
				w.t.Errorf("the write %d to %s was in a backup that counted, and is not in the workspace", n, id)
			case !saved[n] && !w.wiped():
				w.t.Errorf("the write %d to %s is lost", n, id)
			case !saved[n] && disks[write.on] && !write.counted:
				w.t.Errorf("the write %d to %s is lost, though the disk that took it is not", n, id)
			}
		}
	}
	if sky == calm && len(w.store) > len(live) {
		w.t.Errorf("the store has %d backups of %d workspaces", len(w.store), len(live))
	}
	return kept
}

func (w *world) wiped() bool { return strings.Contains(w.story.String(), "fault: wipe") }
