package room

import (
	"context"
	"errors"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// A start of less than smallLoad is over when the guest answers.
	smallLoad = 96 * units.MiB
	// A guest that has not grown for loadPause has loaded all that it is going to.
	loadPause = 2 * time.Second
)

// Guard has each launch and each capture of supervisors admitted first. The pauses that
// a supervisor begins itself do not come this way, so the one at a host's shutdown is never refused.
func (l *Ledger) Guard(supervisors supervisorapi.Supervisors) supervisorapi.Supervisors {
	return guarded{supervisors, l}
}

type guarded struct {
	supervisorapi.Supervisors
	ledger *Ledger
}

func (g guarded) Launch(ctx context.Context, cfg supervisorapi.Config) error {
	need := g.ledger.ToStart(cfg.Dir.Machine())
	claim, err := g.ledger.Admit(ctx, "starting "+cfg.Name, need)
	if refusal, ok := errors.AsType[*problem.Error](err); ok && ctx.Err() == nil && !cfg.Fresh && machine.HasMemory(cfg.Dir.Machine()) {
		return refusal.Next("%s, or give up the processes of %s with `sbx stop %[2]s`", refusal.Hint, cfg.Name)
	} else if err != nil {
		return err
	}
	// A supervisor goes on with its start even if the launch was canceled.
	if err = g.Supervisors.Launch(ctx, cfg); need.Memory < smallLoad || err != nil && ctx.Err() == nil {
		claim.Release()
	} else {
		go g.releaseAsLoaded(claim, cfg.Dir, need.Memory)
	}
	return err
}

// releaseAsLoaded follows a runtime that reads its guest's memory in while the guest already runs.
func (g guarded) releaseAsLoaded(claim *Claim, dir layout.Workspace, memory int64) {
	defer claim.Release()
	var loaded int64
	for grewAt := time.Now(); loaded < memory && time.Since(grewAt) < timeouts.Scale(loadPause); time.Sleep(100 * time.Millisecond) {
		guest, err := supervisorapi.Client{Supervisors: g.Supervisors}.Weigh(context.Background(), dir)
		if err != nil {
			return
		}
		if guest.Own >= loaded+units.MiB {
			loaded, grewAt = guest.Own, time.Now()
		}
		claim.lower(memory-loaded, 0)
	}
}

func (g guarded) Do(ctx context.Context, dir layout.Workspace, req supervisorapi.Request) error {
	if req.Op != supervisorapi.OpSnapshot && req.Op != supervisorapi.OpPause {
		return g.Supervisors.Do(ctx, dir, req)
	}
	guest, err := supervisorapi.Client{Supervisors: g.Supervisors}.Weigh(ctx, dir)
	if err != nil {
		return err
	}
	work, need := "saving its memory", g.ledger.toSave(guest)
	if req.Op == supervisorapi.OpSnapshot {
		if req.DiskOnly {
			need = Need{}
		}
		work, need = "the capture", need.Plus(g.ledger.ToClone(dir.Machine()))
	}
	claim, err := g.ledger.Admit(ctx, work, need)
	if err != nil {
		return err
	}
	defer claim.Release()
	return g.Supervisors.Do(ctx, dir, req)
}
