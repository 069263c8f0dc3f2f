package supervisorapi

import (
	"context"
	"io"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
)

// Supervisors is all that the lifecycle needs of them. [Processes] is the real
// thing, and the lifecycle's tests have one that runs no guest.
type Supervisors interface {
	// Launch starts a supervisor and waits until its guest takes commands.
	// Canceling ctx ends the wait, not the supervisor.
	Launch(ctx context.Context, cfg Config) error
	// Do waits until a request has been carried out. After a pause or a stop,
	// and with [ErrGone], all the workspace's processes have exited.
	Do(ctx context.Context, dir layout.Workspace, req Request) error
	// Kill ends the supervisor in dir, if there is one, and with it the guest.
	// Unsynced writes are lost.
	Kill(ctx context.Context, dir layout.Workspace) error
}

// A Client has a method for each request that gives no more than an error.
type Client struct{ Supervisors }

const (
	// WatchLease is how long one call of [Client.Watch] lasts.
	WatchLease = 10 * time.Second
	nudgeLimit = time.Second
)

// Ready waits until the supervisor has finished what it is doing.
func (c Client) Ready(ctx context.Context, dir layout.Workspace) error {
	return c.Do(ctx, dir, Request{Op: OpReady})
}

// Snapshot fills the new directory dst with the running machine as it is now.
func (c Client) Snapshot(ctx context.Context, dir layout.Workspace, dst layout.Machine) error {
	return c.Do(ctx, dir, Request{Op: OpSnapshot, Dir: string(dst)})
}

// SnapshotDisk is Snapshot without the memory. An older supervisor or runtime saves that all the same.
func (c Client) SnapshotDisk(ctx context.Context, dir layout.Workspace, dst layout.Machine) error {
	return c.Do(ctx, dir, Request{Op: OpSnapshot, Dir: string(dst), DiskOnly: true})
}

// DiskVersion is the same as it was before a snapshot only if the disk is still as in that snapshot.
// It is empty if that cannot be told. Asking is not a use of the workspace.
func (c Client) DiskVersion(ctx context.Context, dir layout.Workspace) (version string, err error) {
	err = c.doIfKnown(ctx, dir, Request{Op: OpDiskVersion, DiskVersion: &version})
	return version, err
}

// Sync has the guest flush its writes. It waits for no operation, and is not a use of the workspace.
func (c Client) Sync(ctx context.Context, dir layout.Workspace) error {
	return c.doIfKnown(ctx, dir, Request{Op: OpSync})
}

// Weigh waits for no operation. A supervisor that is too old to tell gives zeros.
func (c Client) Weigh(ctx context.Context, dir layout.Workspace) (guest Weight, err error) {
	err = c.doIfKnown(ctx, dir, Request{Op: OpWeigh, Weight: &guest})
	return guest, err
}

// doIfKnown passes over the refusal of a supervisor that is too old for the request.
func (c Client) doIfKnown(ctx context.Context, dir layout.Workspace, req Request) error {
	err := c.Do(ctx, dir, req)
	if problem.Is(err, problem.Conflict) && ctx.Err() == nil {
		return nil
	}
	return err
}

// CanForward fails with a conflict if the supervisor is too old for [Forward]. Asking is not a use of the workspace.
func (c Client) CanForward(ctx context.Context, dir layout.Workspace) error {
	return c.Do(ctx, dir, Request{Op: OpForward})
}

// Pause saves the memory beside the disk, and waits until no process is left.
func (c Client) Pause(ctx context.Context, dir layout.Workspace) error {
	return c.Do(ctx, dir, Request{Op: OpPause})
}

// Stop shuts the guest down, and waits until no process is left.
func (c Client) Stop(ctx context.Context, dir layout.Workspace) error {
	return c.Do(ctx, dir, Request{Op: OpStop})
}

// Unpack extracts into the guest's directory guestDir the archive that write produces, and syncs it.
func (c Client) Unpack(ctx context.Context, dir layout.Workspace, guestDir string, write func(io.Writer) error) error {
	return c.Do(ctx, dir, Request{Op: OpUnpack, Dir: guestDir, Archive: write})
}

// Contain changes the policy and the secrets of a running workspace, and
// publishes [layout.Workspace.NextRecord] as its record. Since one process does
// both, and the guest dies with it, the two never disagree.
func (c Client) Contain(ctx context.Context, dir layout.Workspace, to Containment) error {
	return c.Do(ctx, dir, Request{Op: OpContain, Contain: &to})
}

// Set is Contain for the variables and the start commands. The caller stores those with the machine.
func (c Client) Set(ctx context.Context, dir layout.Workspace, to Settings) error {
	return c.Do(ctx, dir, Request{Op: OpSet, Set: &to})
}

// RefreshGitState brings the workspace's last known git state up to date. That is not a use of the workspace.
func (c Client) RefreshGitState(ctx context.Context, dir layout.Workspace) error {
	return c.Do(ctx, dir, Request{Op: OpGit})
}

// RefreshHead is RefreshGitState for a caller that needs only the first checkout's branch and commit.
func (c Client) RefreshHead(ctx context.Context, dir layout.Workspace) error {
	return c.Do(ctx, dir, Request{Op: OpGit, Git: GitRequest{IfMoved: true}})
}

// FindWork gives a line for each repository in the guest's checkouts that has unsaved work.
// searched is false if the supervisor is too old for that.
func (c Client) FindWork(ctx context.Context, dir layout.Workspace) (work []string, searched bool, _ error) {
	err := c.Do(ctx, dir, Request{Op: OpGit, Git: GitRequest{FindWork: true, Found: &work}})
	return work, work != nil, err
}

// FetchGit runs git fetch in one of the guest's checkouts.
func (c Client) FetchGit(ctx context.Context, dir layout.Workspace, checkout string) error {
	return c.Do(ctx, dir, Request{Op: OpGit, Git: GitRequest{Fetch: checkout}})
}

// BranchGit puts each of the guest's checkouts on a new branch.
func (c Client) BranchGit(ctx context.Context, dir layout.Workspace, name string) error {
	return c.Do(ctx, dir, Request{Op: OpGit, Git: GitRequest{Branch: name}})
}

// SetUp runs hooks to their end, reporting their output as progress.
func (c Client) SetUp(ctx context.Context, dir layout.Workspace, hooks hook.Sequence) error {
	if len(hooks.Hooks) == 0 {
		return nil
	}
	return c.Do(ctx, dir, Request{Op: OpHooks, Hooks: &HookRequest{SetUp: &hooks}})
}

// OnStart runs sequences now, and adds them to those that follow each boot from disk.
func (c Client) OnStart(ctx context.Context, dir layout.Workspace, sequences []hook.Sequence) error {
	if len(sequences) == 0 {
		return nil
	}
	return c.Do(ctx, dir, Request{Op: OpHooks, Hooks: &HookRequest{OnStart: sequences}})
}

// RunNow runs sequences as after a boot, so the failure of one is only a notice.
func (c Client) RunNow(ctx context.Context, dir layout.Workspace, sequences []hook.Sequence) error {
	return c.Do(ctx, dir, Request{Op: OpHooks, Hooks: &HookRequest{Now: sequences}})
}

// TimersChanged tells a supervisor to read its timers now. One that misses this does so within seconds.
func (c Client) TimersChanged(ctx context.Context, dir layout.Workspace) {
	_ = c.nudge(ctx, dir, OpTimers)
}

// LabelsChanged is TimersChanged for the labels.
func (c Client) LabelsChanged(ctx context.Context, dir layout.Workspace) {
	_ = c.nudge(ctx, dir, OpLabels)
}

// Watch asks a supervisor to measure its guest often. That is not a use of the workspace.
func (c Client) Watch(ctx context.Context, dir layout.Workspace) error {
	return c.nudge(ctx, dir, OpWatch)
}

func (c Client) nudge(ctx context.Context, dir layout.Workspace, op string) error {
	ctx, cancel := context.WithTimeout(ctx, nudgeLimit)
	defer cancel()
	return c.Do(ctx, dir, Request{Op: op})
}
