// Package keeper makes a node's lasting workspaces and their objects agree. It reserves names, reports,
// backs up, hands over, takes over, and sets aside a copy that no longer counts.
// docs/internals/cluster.md has the protocol.
//
// It keeps no operation's progress in memory alone. Each round looks at the daemon, the
// ledger and the object and takes the next step, so a kill needs no recovery of its own.
package keeper

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"sbx/cmd/sbx/internal/cluster"
)

// Options are what a keeper works with.
type Options struct {
	// Name is the node's. Identity tells its state directory from any other that is given that name.
	Name, Identity string
	Cluster        *cluster.Cluster
	Host           Host
	Ledger         Ledger
	Log            *slog.Logger

	Lease time.Duration
	// BackupEvery is 0 if there is no store.
	BackupEvery time.Duration
	// Report describes the host, and must not block. The keeper adds the counts of workspaces.
	Report func() cluster.Report
}

// A Keeper is safe for use by several goroutines.
type Keeper struct {
	Options
	cpuModel, runtime string

	jobs   jobs
	index  index
	census census
	// uploads and starts bound what is slow and takes much of the host.
	uploads, starts slots

	renewNow chan struct{}
	// joined says that the lease has been this node's, and ousted that another's now is.
	joined, ousted, inTouch, stopping atomic.Bool
	// saving puts the ledger's writes in order. It comes before mu.
	saving sync.Mutex

	mu       sync.Mutex
	holdings map[key]*holding
	// claims counts, by an object's name, the calls that are giving it to a workspace.
	claims map[string]int
	calls  map[string]map[*call]bool
	// changed is closed and replaced whenever a holding changes or a call ends.
	changed chan struct{}
	// lostMark is the lease's [cluster.LostAnnotation].
	lostMark            string
	workspaces, running int
	failures            map[string]failure
}

// New reads the ledger. It comes before the cluster is watched.
func New(options Options) (*Keeper, error) {
	records, err := options.Ledger.Load()
	if err != nil {
		return nil, err
	}
	report := options.Report()
	k := &Keeper{
		Options: options, cpuModel: report.CPUModel, runtime: report.Runtime,
		uploads: make(slots, 2), starts: make(slots, 4), renewNow: make(chan struct{}, 1), changed: make(chan struct{}),
		holdings: map[key]*holding{}, claims: map[string]int{}, calls: map[string]map[*call]bool{}, failures: map[string]failure{},
	}
	k.jobs.init()
	k.census.turn = make(slots, 1)
	for _, r := range records {
		k.holdings[r.key()] = &holding{Record: r}
	}
	k.index.init(options.Name)
	k.Cluster.Workspaces.OnChange(func(name string, now *cluster.Workspace) {
		k.jobs.stir(k.index.update(name, now)...)
	})
	return k, nil
}

// Joined reports whether the node has been part of the cluster since it started. It stays so while the API server is away.
func (k *Keeper) Joined() bool { return k.joined.Load() }

// InTouch reports whether the last renewal of the lease succeeded.
func (k *Keeper) InTouch() bool { return k.inTouch.Load() }

// Stopping tells the routers that the node is shutting down. From then on the keeper starts and moves nothing.
func (k *Keeper) Stopping() {
	k.stopping.Store(true)
	k.Renew()
}

// Run works until ctx ends. It then pauses every workspace and backs the lasting ones up, for as long as last allows.
func (k *Keeper) Run(ctx, last context.Context) error {
	leased, release := context.WithCancel(last)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer release()
	renewing.Go(func() { k.keepLease(leased) })
	for ctx.Err() == nil {
		k.round(ctx)
		// However much is stirred, the daemons are not listed without a break.
		sleep(ctx, roundGap, nil)
		sleep(ctx, roundEvery-roundGap, k.jobs.stirred)
	}
	k.Stopping()
	k.jobs.running.Wait()
	err := k.shutDown(last)
	release()
	renewing.Wait()
	if k.inTouch.Load() {
		_, _ = k.renew(last, nil) // the time for its successor to start counts from now
	}
	return err
}

func sleep(ctx context.Context, d time.Duration, early <-chan struct{}) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-early:
	case <-timer.C:
	}
}

// slots is a semaphore.
type slots chan struct{}

func (s slots) take(ctx context.Context) (release func(), _ error) {
	select {
	case s <- struct{}{}:
		return func() { <-s }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
