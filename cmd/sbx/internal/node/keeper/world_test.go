package keeper_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/failover"
	"sbx/cmd/sbx/internal/node/keeper"
	"sbx/pkg/api"
)

const (
	lease       = 8 * time.Second
	backupEvery = 20 * time.Second
)

func init() {
	utilruntime.ErrorHandlers = nil // one sleeps by the real clock
	klog.SetLogger(logr.Discard())
}

// A world runs the real keepers and failover loops, on a clock that only moves when all of them wait.
type world struct {
	t       *testing.T
	ctx     context.Context
	running sync.WaitGroup
	// admin is kubectl, and routers[0] is also where users' calls are looked up.
	admin   *process
	routers []*process
	nodes   []*machine

	mu                 sync.Mutex
	random             *rand.Rand
	story              strings.Builder
	tables             map[string]*table
	store              map[string]*guest
	addresses, writes  int
	lives              map[string]*life
	told               []string
	apiDown, storeDown bool
	// flakiness is the chance that a reply of the API server is lost, and frailty that a node dies at a step.
	flakiness, frailty float64
}

// A life is what users have been told of one workspace.
type life struct {
	writes  map[int]*write
	removed bool
}

type write struct {
	on *disk
	// counted says that an object has named a backup that has it.
	counted bool
}

type machine struct {
	name string
	disk *disk
	// now is replaced at each start.
	now *process
}

// A process is a router or one run of a node. Once it is dead, nothing that it does has an effect.
type process struct {
	*world
	cluster                    *cluster.Cluster
	keeper                     *keeper.Keeper
	host                       host
	end, terminate             context.CancelFunc
	dead, cut, frozen, closing bool
	// deaf stalls its watches alone.
	deaf bool
}

func inWorld(t *testing.T, seed uint64, nodes int, run func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(context.Background())
		w := &world{t: t, ctx: ctx, random: rand.New(rand.NewPCG(seed, 0)), store: map[string]*guest{}, lives: map[string]*life{}, tables: map[string]*table{}}
		defer func() {
			end()
			w.running.Wait()
			time.Sleep(time.Minute) // for what sleeps before it looks at its context
			if t.Failed() {
				t.Log(w.story.String())
			}
		}()
		for _, resource := range []string{"workspaces", "tenants", "leases", "secrets"} {
			w.tables[resource] = newTable()
		}
		w.tables["workspaces"].onWrite = w.noteCounted
		w.admin, _ = w.newProcess()
		for i := range 2 {
			w.routers = append(w.routers, w.startRouter(i))
		}
		for i := range nodes {
			w.nodes = append(w.nodes, &machine{name: fmt.Sprint("node-", i), disk: w.newDisk()})
			w.boot(w.nodes[i])
		}
		time.Sleep(3 * lease)
		run(w)
	})
}

func (w *world) newDisk() *disk {
	return &disk{identity: fmt.Sprint(time.Now(), len(w.nodes)), workspaces: map[string]*guest{}, snapshots: map[string]*guest{}, ledger: map[string]keeper.Record{}}
}

func (w *world) newProcess() (*process, context.Context) {
	ctx, end := context.WithCancel(w.ctx)
	p := &process{world: w, end: end}
	p.cluster = cluster.New(p, "test")
	return p, ctx
}

func (w *world) startRouter(i int) *process {
	p, ctx := w.newProcess()
	p.cluster.Watch(ctx)
	w.running.Go(func() {
		failover.Run(ctx, failover.Options{Cluster: p.cluster, Log: w.logger(fmt.Sprint("router-", i)), Place: func(_ context.Context, _ *cluster.Workspace, nodes []cluster.Node) (string, error) {
			return nodes[w.pick(len(nodes))].Name, nil
		}})
	})
	return p
}

func (w *world) boot(m *machine) {
	p, ctx := w.newProcess()
	p.host = host{p, m.disk}
	var err error
	p.keeper, err = keeper.New(keeper.Options{
		Name: m.name, Identity: m.disk.identity, Cluster: p.cluster, Host: p.host, Ledger: p.host, Log: w.logger(m.name),
		Lease: lease, BackupEvery: backupEvery, Report: func() cluster.Report { return cluster.Report{Address: m.name + ":1"} },
	})
	if err != nil {
		w.t.Fatal(err)
	}
	working, terminate := context.WithCancel(ctx)
	w.locked(func() { p.terminate, m.now = terminate, p })
	p.cluster.Watch(ctx)
	w.running.Go(func() {
		_ = p.keeper.Run(working, ctx) // it fails if it is killed
		w.locked(p.kill)
	})
}

// kill takes the guests along, as the end of a pod does. The caller has the lock.
func (p *process) kill() {
	if p.end(); p.dead || p.host.disk == nil {
		p.dead = true
		return
	}
	p.dead = true
	fmt.Fprintln(&p.story, time.Now().Format("04:05.000"), p.keeper.Name, "dies")
	for _, g := range p.host.disk.workspaces {
		if g.state == api.Running {
			g.state = api.Stopped
		}
	}
}

// step is anything that leaves a process. It takes time, and the process may be frozen before it or die after it.
func (p *process) step(ctx context.Context, do func() error) error {
	time.Sleep(time.Duration(1+p.pick(20_000)) * time.Microsecond)
	for read(p.world, &p.frozen) && p.ctx.Err() == nil {
		time.Sleep(250 * time.Millisecond)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return p.instant(do)
}

func (p *process) instant(do func() error) (err error) {
	p.locked(func() {
		if !p.dead {
			err = do()
		}
		if p.host.disk != nil && p.chance(p.frailty) {
			p.kill()
		}
		if p.dead {
			err = errors.New("killed")
		}
	})
	return err
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func read[T any](w *world, field *T) (value T) {
	w.locked(func() { value = *field })
	return value
}

func set[T any](w *world, field *T, value T) { w.locked(func() { *field = value }) }

func (w *world) pick(n int) (i int) {
	w.locked(func() { i = w.random.IntN(n) })
	return i
}

// chance is for the holder of the lock.
func (w *world) chance(p float64) bool { return p > 0 && w.random.Float64() < p }

func (w *world) Write(line []byte) (int, error) {
	w.locked(func() { w.story.Write(line) })
	return len(line), nil
}

func (w *world) say(format string, args ...any) {
	fmt.Fprintln(w, time.Now().Format("04:05.000"), fmt.Sprintf(format, args...))
}

func (w *world) logger(who string) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, nil)).With("who", who)
}

func decode(o *object) (w cluster.Workspace) {
	text, _ := json.Marshal(o.Object)
	_ = json.Unmarshal(text, &w)
	return w
}

// objects is for the holder of the lock.
func (w *world) objects() map[string]cluster.Workspace {
	all := map[string]cluster.Workspace{}
	for name, o := range w.tables["workspaces"].objects {
		all[name] = decode(o)
	}
	return all
}

func (w *world) noteCounted(u *object) {
	o := decode(u)
	s := o.Status
	backup := &guest{}
	if s.Backup != nil {
		backup = w.store[s.Backup.Address]
	}
	if fmt.Fprintf(&w.story, "%s   %s: spec=%s id=%s node=%s epoch=%d %s wake=%t move=%v backup=%v %s\n", time.Now().Format("04:05.000"), o.Name, o.Spec.NodeName, s.ID, s.Node, s.Epoch%1000, s.State, s.Wake, s.Move != nil, backup, s.Problem); backup == nil {
		return
	}
	for _, n := range backup.writes {
		w.lives[s.ID].writes[n].counted = true
	}
}

func (w *world) deleteBackup(address string) {
	for _, o := range w.objects() {
		if o.Status.Backup != nil && o.Status.Backup.Address == address && w.store[address] != nil && !w.lives[o.Status.ID].removed {
			w.t.Errorf("%s is deleted while it is the backup that counts for %s", address, o.Name)
		}
	}
	delete(w.store, address)
}
