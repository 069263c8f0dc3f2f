package keeper_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// backedUp gives a world in which node-0 runs the workspace db, whose backup has one write and whose disk has two.
func backedUp(t *testing.T, run func(w *world, home *machine)) {
	inWorld(t, 1, 3, func(w *world) {
		w.must(w.create(w.nodes[0], "db"))
		time.Sleep(time.Second)
		w.must(w.write("db"))
		w.until("it is backed up", func() bool { return w.objects()["db"].Status.Backup != nil })
		w.must(w.write("db"))
		run(w, w.nodes[0])
	})
}

func (w *world) runsOn(name string, wanted func(node string) bool) {
	w.t.Helper()
	w.until(name+" runs where it should", func() bool {
		s := w.objects()[name].Status
		return s.State == api.Running && s.Move == nil && wanted(s.Node)
	})
}

func (m *machine) is(node string) bool    { return node == m.name }
func (m *machine) isNot(node string) bool { return node != m.name }

func (w *world) moveTo(name string, m *machine) {
	_, err := w.admin.cluster.Workspaces.Edit(w.ctx, name, func(o *cluster.Workspace) error { o.Spec.NodeName = m.name; return nil })
	w.must(err)
}

func (w *world) says(name, text string) {
	w.t.Helper()
	w.until(name+" says "+text, func() bool { return strings.Contains(w.objects()[name].Status.Problem, text) })
}

// expect checks the guest that a call reaches.
func (w *world) expect(name string, boots int, writes ...int) {
	w.t.Helper()
	w.must(w.use(name, func(_ *process, g *guest) error {
		if g.boots != boots || !slices.Equal(g.writes, writes) {
			w.t.Errorf("%s has had %d boots and the writes %v, want %d and %v", name, g.boots, g.writes, boots, writes)
		}
		return nil
	}))
}

func TestANewerDiskIsKeptWhateverBecameOfTheWorkspace(t *testing.T) {
	for what, meanwhile := range map[string]func(*world, *machine){
		"nothing": func(*world, *machine) {},
		"renamed": func(w *world, _ *machine) { w.must(w.rename("db", "other")) },
		"removed": func(w *world, _ *machine) { w.must(w.remove("db")) },
		"replaced": func(w *world, _ *machine) {
			w.must(w.remove("db"))
			w.must(w.create(w.nodes[1], "db"))
		},
		"sent back": func(w *world, home *machine) {
			// The node is heard again, and is given the workspace, before its own watch has told it anything.
			w.locked(func() { home.now.cut, home.now.deaf = false, true })
			time.Sleep(lease)
			w.moveTo("db", home)
			w.until("it is let go", func() bool {
				return w.objects()["db"].Status.Node != "node-1" && w.objects()["db"].Status.Node != "node-2"
			})
			set(w, &home.now.deaf, false)
			w.expect("db", 1, 1)
			w.runsOn("db", home.is)
		},
	} {
		t.Run(what, func(t *testing.T) {
			backedUp(t, func(w *world, home *machine) {
				set(w, &home.now.cut, true)
				w.runsOn("db", home.isNot)
				time.Sleep(time.Second)
				w.expect("db", 1, 1)
				if len(w.told) != 1 || !strings.Contains(w.told[0], "db lost its node node-0, and is back from its backup") {
					t.Errorf("the user was told %q", w.told)
				}
				meanwhile(w, home)
				set(w, &home.now.cut, false)
				w.mend()
				if kept := w.check(rough); kept != 1 || !strings.Contains(strings.Join(w.told, "\n"), "kept as the snapshot db-cut-off-") {
					t.Fatalf("%d copies were kept, and the user was told %q", kept, w.told)
				}
				for _, g := range home.disk.snapshots {
					if !slices.Equal(g.writes, []int{1, 2}) {
						t.Errorf("the snapshot has the writes %v", g.writes)
					}
				}
				if _, back := w.lockedObjects()["db"]; back && (what == "removed" || what == "renamed") {
					t.Error("the old copy has brought its name back")
				}
			})
		})
	}
}

func TestOneWithNoBackupWaitsForItsNode(t *testing.T) {
	inWorld(t, 1, 2, func(w *world) {
		home := w.nodes[0]
		w.must(w.create(home, "db"))
		w.runsOn("db", home.is)
		set(w, &home.now.frozen, true)
		w.says("db", "it has no backup, so it waits for that node")
		set(w, &home.now.frozen, false)
		w.runsOn("db", home.is)
		w.expect("db", 0)
	})
}

func TestNothingFailsOverBecauseTheAPIServerWasAway(t *testing.T) {
	backedUp(t, func(w *world, home *machine) {
		w.locked(func() { w.apiDown, home.now.cut = true, true })
		time.Sleep(10 * lease)
		w.must(w.pause("db"))
		w.must(w.write("db"))
		if err := w.create(home, "other"); !problem.Is(err, problem.Unavailable) {
			t.Errorf("a create gave %v", err)
		}
		// The other nodes find their way back first.
		set(w, &w.apiDown, false)
		time.Sleep(lease)
		set(w, &home.now.cut, false)
		w.mend()
		w.check(calm)
		w.expect("db", 0, 1, 2, 3)
	})
}

func TestADrainWaitsForTheStoreWithoutPausing(t *testing.T) {
	backedUp(t, func(w *world, home *machine) {
		set(w, &w.storeDown, true)
		w.must(w.drain(home, true))
		w.says("db", "its backup failed")
		time.Sleep(time.Minute)
		w.locked(func() {
			if g := home.disk.workspaces["db"]; g.state != api.Running || g.runs != 0 {
				t.Errorf("it was put to sleep: %+v", g)
			}
			w.storeDown = false
		})
		w.runsOn("db", home.isNot)
		w.until("the first copy is dropped", func() bool { return len(home.disk.workspaces)+len(home.disk.snapshots) == 0 })
		w.expect("db", 0, 1, 2)
	})
}

func TestASleepingWorkspaceIsNotLetGoOnTheWordOfAnOldBackup(t *testing.T) {
	backedUp(t, func(w *world, home *machine) {
		w.must(w.pause("db"))
		w.until("its sleep is backed up", func() bool { return w.objects()["db"].Status.Backup.Current })
		w.locked(func() { w.storeDown = true; clear(w.store) })
		w.moveTo("db", w.nodes[1])
		w.says("db", "its backup failed")
		set(w, &w.storeDown, false)
		w.until("the first copy is dropped", func() bool { return len(home.disk.workspaces) == 0 })
		w.expect("db", 0, 1, 2)
	})
}

func TestAWorkspaceThatCannotBeAdoptedGoesOnToAnotherNode(t *testing.T) {
	for _, next := range []int{0, 2} {
		backedUp(t, func(w *world, _ *machine) {
			set(w, &w.nodes[1].disk.full, true)
			w.moveTo("db", w.nodes[1])
			w.says("db", "could not be brought from its backup")
			w.moveTo("db", w.nodes[next])
			w.runsOn("db", w.nodes[next].is)
			w.expect("db", 0, 1, 2)
		})
	}
}

func TestADeletedObjectStaysForUnsavedWork(t *testing.T) {
	backedUp(t, func(w *world, home *machine) {
		w.must(w.use("db", func(_ *process, g *guest) error { g.dirty = true; return nil }))
		w.must(w.deleteObject("db"))
		w.says("db", "kubectl annotate workspace db sbx.internal/force=true")
		w.must(w.write("db"))
		_, err := w.admin.cluster.Workspaces.Edit(w.ctx, "db", func(o *cluster.Workspace) error {
			cluster.Annotate(o, cluster.ForceAnnotation, "true")
			return nil
		})
		w.must(err)
		w.until("all of it is gone", func() bool { return len(w.objects())+len(home.disk.workspaces)+len(home.disk.ledger)+len(w.store) == 0 })
	})
}

func TestAnObjectThatVanishesComesBack(t *testing.T) {
	for what, lose := range map[string]func(*world){
		"its finalizer": func(w *world) { w.vanish("db") },
		"etcd":          func(w *world) { w.vanish() },
		"its definition": func(w *world) {
			set(w, &w.tables["workspaces"].closing, true)
			w.must(w.deleteObject("db"))
			w.until("it is let go", func() bool { return len(w.objects()) == 0 })
			set(w, &w.tables["workspaces"].closing, false)
		},
	} {
		t.Run(what, func(t *testing.T) {
			backedUp(t, func(w *world, home *machine) {
				lose(w)
				w.runsOn("db", home.is)
				time.Sleep(time.Second)
				w.expect("db", 0, 1, 2)
			})
		})
	}
}

func TestAWorkspaceWhoseNameWasTakenGetsAnother(t *testing.T) {
	backedUp(t, func(w *world, home *machine) {
		set(w, &home.now.cut, true)
		w.vanish("db")
		w.must(w.create(w.nodes[1], "db"))
		set(w, &home.now.cut, false)
		w.runsOn("db-was-000001", home.is)
		time.Sleep(time.Second)
		w.expect("db-was-000001", 0, 1, 2)
		w.expect("db", 0)
	})
}

func TestASecondNodeOfOneNameTakesNothing(t *testing.T) {
	backedUp(t, func(w *world, home *machine) {
		twin := &machine{name: home.name, disk: w.newDisk()}
		w.boot(twin)
		time.Sleep(10 * lease)
		if twin.now.keeper.Joined() {
			t.Error("it has taken the lease")
		}
		w.expect("db", 0, 1, 2)
		w.locked(home.now.kill)
		w.until("it joins once the first is dead", twin.now.keeper.Joined)
	})
}

func TestAnAppliedObjectThatCannotBeMadeSaysWhyOnce(t *testing.T) {
	inWorld(t, 1, 1, func(w *world) {
		w.must(w.apply("db", cluster.WorkspaceSpec{Template: "none"}))
		w.says("db", "there is no such template")
		changes := len(read(w, &w.tables["workspaces"].log))
		time.Sleep(10 * time.Minute)
		if more := len(read(w, &w.tables["workspaces"].log)) - changes; more > 0 {
			t.Errorf("it was written %d more times", more)
		}
		w.must(w.deleteObject("db"))
		w.until("it is gone", func() bool { return len(w.objects()) == 0 })
	})
}
