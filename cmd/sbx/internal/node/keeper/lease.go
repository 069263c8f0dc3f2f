package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
)

// stoppingFactor lengthens the lease of a node that shuts down, so that replacing its pod moves nothing.
const stoppingFactor = 4

// Renew has the lease renewed now, with a new report.
func (k *Keeper) Renew() {
	select {
	case k.renewNow <- struct{}{}:
	default:
	}
}

func (k *Keeper) keepLease(ctx context.Context) {
	var lease *cluster.Lease
	for failing := ""; ctx.Err() == nil; {
		var err error
		lease, err = k.renew(ctx, lease)
		pause := k.Lease / 4
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			if pause = min(pause, time.Second); failing == "" {
				failing = err.Error()
				k.Log.Warn("the lease cannot be renewed; workspaces go on", "error", err)
			}
		case !k.inTouch.Load():
			failing = ""
			k.Log.Info("in the cluster", "node", k.Name)
			k.jobs.forget(time.Now().Add(lastRest))
			k.jobs.wake()
		}
		k.inTouch.Store(err == nil)
		sleep(ctx, pause, k.renewNow)
	}
}

// renew takes the lease as it was last written, or nil.
func (k *Keeper) renew(parent context.Context, lease *cluster.Lease) (_ *cluster.Lease, err error) {
	ctx, cancel := context.WithTimeout(parent, max(k.Lease/2, 2*time.Second))
	defer cancel()
	for {
		write := k.Cluster.Leases.Update
		if lease == nil {
			if lease, err = k.Cluster.Leases.Fetch(ctx, k.Name); problem.Is(err, problem.NotFound) {
				lease, write, err = &cluster.Lease{ObjectMeta: metav1.ObjectMeta{Name: k.Name}}, k.Cluster.Leases.Create, nil
			}
		}
		if err == nil {
			err = k.fill(lease)
		}
		if err == nil {
			lease, err = write(ctx, lease)
		}
		switch {
		case err == nil:
			k.joined.Store(true)
			return lease, nil
		case errors.Is(ctx.Err(), context.DeadlineExceeded):
			k.Cluster.Reconnect()
			return nil, err
		case !problem.Is(err, problem.Conflict) && !problem.Is(err, problem.NotFound):
			return nil, err
		}
		lease = nil
	}
}

func (k *Keeper) fill(lease *cluster.Lease) error {
	var last cluster.Report
	_ = json.Unmarshal([]byte(lease.Annotations[cluster.ReportAnnotation]), &last) // one that cannot be read is replaced
	other, watched := k.Cluster.Node(k.Name)
	held := lease.Spec.HolderIdentity != "" && lease.Spec.HolderIdentity != k.Identity && !last.Stopping
	// Two nodes of one name would take each other's workspaces for their own.
	if k.ousted.Store(held && (!watched || time.Since(other.Heard) < lease.Lasts())); k.ousted.Load() {
		return problem.New(problem.Exists, "a node named %s with another state directory is at %s", k.Name, last.Address).Next("give each node a name of its own; this one waits for that lease to run out")
	}
	mark := lease.Annotations[cluster.LostAnnotation]
	k.setMark(mark)
	if !slices.ContainsFunc(k.allHoldings(), func(h holding) bool { return h.unsure(mark) }) {
		delete(lease.Annotations, cluster.LostAnnotation)
	}
	report, lasts := k.Report(), k.Lease
	k.mu.Lock()
	report.Workspaces, report.Running = k.workspaces, k.running
	k.mu.Unlock()
	if report.Stopping = k.stopping.Load(); report.Stopping {
		lasts *= stoppingFactor
	}
	text, err := json.Marshal(report)
	cluster.Annotate(lease, cluster.ReportAnnotation, string(text))
	if lease.Labels == nil {
		lease.Labels = map[string]string{}
	}
	lease.Labels[cluster.NodeLabel] = cluster.Tag(k.Name)
	lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds, lease.Spec.RenewTime = k.Identity, int(lasts/time.Second), metav1.NowMicro()
	return err
}

func (k *Keeper) mark() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.lostMark
}

func (k *Keeper) setMark(mark string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.lostMark != mark && mark != "" {
		k.Log.Warn("this node was taken for lost; it looks at what is still its own")
		k.jobs.wake()
	}
	k.lostMark = mark
}

func (k *Keeper) fetchMark(ctx context.Context) (string, error) {
	lease, err := k.Cluster.Leases.Fetch(ctx, k.Name)
	if problem.Is(err, problem.NotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return lease.Annotations[cluster.LostAnnotation], nil
}
