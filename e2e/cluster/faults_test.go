package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/journal"
	"sbx/e2e/internal/rig"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A trial is a cluster whose users go on working while it suffers faults, one round after another.
type trial struct {
	*clusterrig.Cluster
	h       *rig.Host
	random  *rand.Rand
	lease   time.Duration
	writers []*writer
	tally   journal.Tally
	made    int
}

// TestWritesAmidFaults has $SBX_TEST_SEED choose the faults' order and victims. $SBX_TEST_ROUNDS
// sets how many rounds of two faults a long run adds, and $SBX_TEST_FAULTS names the rounds, as in "move+kill-s3,lose-node".
func TestWritesAmidFaults(t *testing.T) {
	number := func(variable, usual string) int {
		n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), usual))
		rig.Must(t, err)
		return n
	}
	seed, lease := number("SBX_TEST_SEED", "1"), timeouts.Scale(4*time.Second)
	c := clusterrig.Start(t, clusterrig.Options{Nodes: 3, Routers: 2, Set: []string{fmt.Sprintf("node.lease=%.0fs", lease.Seconds()), "node.backupEvery=2s"}})
	x := &trial{Cluster: c, h: c.Host(), random: rand.New(rand.NewPCG(uint64(seed), 0)), lease: lease}
	x.addWriter("", "a")
	x.addWriter("", "b")
	if rig.Effort(false, true) {
		x.h.Sbx("tenant", "create", "acme")
		x.addWriter("acme", "a")
	}
	x.h.Eventually("each has a backup", func() bool {
		objects := x.objects()
		return !slices.ContainsFunc(x.writers, func(w *writer) bool { return objects[w.object()].Status.Backup == nil })
	})

	plan := x.plan(number("SBX_TEST_ROUNDS", "12"))
	for i, names := range plan {
		began := time.Now()
		x.play(names)
		t.Logf("seed %d, round %d of %d: %s, %s", seed, i+1, len(plan), names, time.Since(began).Round(time.Second))
	}
	acknowledged := 0
	for _, w := range x.writers {
		acknowledged += int(w.acknowledged.Load())
	}
	t.Logf("%d writes were acknowledged; %d of them are only in kept snapshots, and %d followed the last backup of a node that was lost", acknowledged, x.tally.Kept, x.tally.Lost)
}

func (x *trial) plan(pairs int) []string {
	if named := os.Getenv("SBX_TEST_FAULTS"); named != "" {
		return strings.Split(named, ",")
	}
	rounds := []string{"cut-api+kill-router+cut-s3", "cut-node", "lose-node"}
	if rig.Effort(false, true) {
		rounds = nil
		for _, f := range faults {
			rounds = append(rounds, f.name)
		}
		for range pairs {
			two := x.random.Perm(len(faults))[:2]
			rounds = append(rounds, faults[slices.Min(two)].name+"+"+faults[slices.Max(two)].name)
		}
	}
	x.random.Shuffle(len(rounds), func(i, j int) { rounds[i], rounds[j] = rounds[j], rounds[i] })
	return rounds
}

// A round is the faults that hold at one time, and what was seen meanwhile.
type round struct {
	*trial
	name string
	// victim is the workspace whose node the first fault aims at.
	victim *writer
	// router is the one that faults aim at.
	router *clusterrig.Pod
	// harmless says that every write must succeed, unless routerDown and it went to that router.
	harmless, routerDown bool
	// killed and lost are nodes, by name, whose guests and whose disks went.
	killed, lost map[string]bool

	mu         sync.Mutex
	recoveries map[string]map[recovery]bool
}

func (x *trial) play(name string) {
	r := &round{
		trial: x, name: name, victim: x.writers[x.random.IntN(len(x.writers))], router: x.Routers[x.random.IntN(len(x.Routers))],
		harmless: true, killed: map[string]bool{}, lost: map[string]bool{}, recoveries: map[string]map[recovery]bool{},
	}
	var chosen []fault
	for part := range strings.SplitSeq(name, "+") {
		at := slices.IndexFunc(faults, func(f fault) bool { return f.name == part })
		if at < 0 {
			x.T.Fatalf("there is no fault named %q", part)
		}
		chosen = append(chosen, faults[at])
		r.harmless, r.routerDown = r.harmless && faults[at].harmless, r.routerDown || faults[at].routerDown
	}
	before, node := x.objects(), x.NodeOf(r.victim.object())

	watching, stopWatching := context.WithCancel(x.T.Context())
	working, stopWork := context.WithCancel(watching)
	var watcher, workers sync.WaitGroup
	defer func() { stopWatching(); workers.Wait(); watcher.Wait() }()
	watcher.Go(func() { r.watch(watching, before) })
	for _, w := range x.writers {
		w.rebooted = false
		random := rand.New(rand.NewPCG(x.random.Uint64(), 0))
		workers.Go(func() { w.work(working, r, random) })
	}
	// Faults are to find writes that no backup has, and operations under way.
	r.awaitWrites(2, x.writers...)
	churned := x.churn(working, &workers)
	time.Sleep(time.Duration(x.random.Int64N(int64(300 * time.Millisecond))))
	began := time.Now()
	for i, f := range chosen {
		if i > 0 {
			node = x.Nodes[x.random.IntN(len(x.Nodes))]
		}
		f.inject(r, node)
	}
	r.hold(chosen, began)
	x.Mend()
	r.awaitWrites(1, x.writers...)
	stopWork()
	workers.Wait()

	r.awaitOneCopy()
	stopWatching()
	watcher.Wait()
	r.look(before)
	for _, w := range x.writers {
		r.judge(w, before[w.object()])
	}
	r.judgeNames(churned)
	if x.T.Failed() {
		x.T.Fatalf("the faults were %s", name)
	}
}

// hold lets the faults last until they have had their effect.
func (r *round) hold(chosen []fault, began time.Time) {
	switch {
	case r.harmless:
		// Beyond a lease, which must not be taken to have run out.
		time.Sleep(time.Until(began.Add(r.lease * 3 / 2)))
		r.awaitWrites(2, r.writers...)
	case len(chosen) > 1:
		// One fault may keep the other from having any, so they end at any stage.
		time.Sleep(time.Duration(r.random.Int64N(int64(4 * r.lease))))
	case chosen[0].failsOver:
		r.h.Eventually(r.name+": "+r.victim.object()+" has been recovered", func() bool { return len(r.recoveriesOf(r.victim)) > 0 })
		r.awaitWrites(3, r.victim)
	}
}

func (r *round) awaitWrites(n int64, writers ...*writer) {
	r.T.Helper()
	for _, w := range writers {
		want, deadline := w.acknowledged.Load()+n, time.Now().Add(timeouts.Scale(time.Minute))
		for ; w.acknowledged.Load() < want; time.Sleep(20 * time.Millisecond) {
			if time.Now().After(deadline) || r.T.Failed() {
				r.T.Fatalf("%s: %s takes no writes: %v\n%+v", r.name, w.object(), w.failure.Load(), r.objects()[w.object()])
			}
		}
	}
}

func (x *trial) addWriter(tenant, name string) {
	w, token := &writer{tenant: tenant, name: name}, x.Token
	if tenant != "" {
		token = x.h.Sbx("token", "create", tenant+"-"+name, "--tenant", tenant)
	}
	x.h.With("SBX_TOKEN="+token).Sbx("create", name)
	for _, router := range x.Routers {
		w.clients = append(w.clients, x.ClientAt(router.Address, token).WithProgress(func(p api.Progress) {
			if strings.Contains(p.Notice, " is back from its backup of ") {
				w.told.Store(true)
			}
		}))
	}
	x.writers = append(x.writers, w)
	_, err := w.write(x.T.Context(), x.T, w.clients[0])
	rig.Must(x.T, err)
}

func runScript(ctx context.Context, c *client.Client, name, script string) (string, error) {
	ctx, cancel := timeouts.Within(ctx, 30*time.Second)
	defer cancel()
	var out, complaints strings.Builder
	exit, err := c.Run(ctx, name, api.ExecRequest{Argv: []string{"sh", "-ec", script}}, client.Streams{Stdout: &out, Stderr: &complaints})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("exit code %d: %s", exit.Code, &complaints)
	}
	return out.String(), err
}
