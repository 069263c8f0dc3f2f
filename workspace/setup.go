package workspace

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"sbx/internal/hook"
	"sbx/internal/layout"
	"sbx/internal/names"
	"sbx/internal/payload"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/secrets"
	"sbx/internal/supervisor"
	"sbx/internal/units"
	"sbx/pkg/api"
	"sbx/workspace/internal/bases"
)

const (
	maxOnStart      = 16
	maxOnStartBytes = 64 * units.KiB
)

// setUp starts the workspace from a capture of the same set-up, or else from
// its base, and then sets it up and captures it.
func (c *creation) setUp() error {
	switch {
	case len(c.w.record.Volumes) > 0:
		// The set-up sees what the volumes hold, which no key could cover.
		return inOrder(c.cloneBase, c.start, c.followPlan)
	case c.repos.first() == nil:
		return c.startBase()
	}
	key, err := c.setupKey()
	if err != nil {
		return err
	}
	if !c.req.Fresh {
		if found, err := c.m.setups.Clone(c.ctx, key, c.w.dir.Machine()); err != nil {
			return err
		} else if found {
			return c.restoreSetup(key)
		}
	}
	return inOrder(c.cloneBase, c.start, c.followPlan, func() error { return c.captureSetup(key) })
}

func (c *creation) cloneBase() error { return c.m.bases.Clone(c.ctx, c.base, c.w.dir.Machine()) }

func (c *creation) restoreSetup(key string) error {
	progress.Step(c.ctx, "Restoring the set-up of %s", c.repos.first().Name)
	err := c.start()
	// The capture may be at fault, and then every later create would fail too.
	if err != nil && c.ctx.Err() == nil && !problem.Is(err, problem.NoRoom) {
		if dropErr := c.m.setups.Drop(key); dropErr != nil {
			c.m.log.Error("could not drop a set-up", "error", dropErr)
		}
	}
	return err
}

// captureSetup fails only if the workspace is the worse for it.
func (c *creation) captureSetup(key string) error {
	progress.Step(c.ctx, "Capturing the set-up, for the next create")
	err := c.m.setups.Keep(key, func(dst layout.Machine) error { return supervisor.Snapshot(c.ctx, c.w.dir, dst) })
	if err == nil {
		return nil
	}
	if gone := supervisor.Ready(c.ctx, c.w.dir); gone != nil {
		return fmt.Errorf("capture the set-up of %s: %w", c.w.name, gone)
	}
	progress.Notice(c.ctx, "the set-up was not kept for the next create: %v", err)
	return nil
}

// setupKey covers all that a set-up can see. It names what it leaves out of the
// request and the record, so that a new field of either is covered.
func (c *creation) setupKey() (string, error) {
	req, r := c.req, c.w.record
	// A restored workspace is given its own.
	req.Name, req.Lease, req.Labels, req.Timers = "", "", nil, api.Timers{}
	r.ID, r.Batch, r.Lease, r.CreatedAt, r.Labels = "", "", "", time.Time{}, nil
	// These come after the capture, or reach the guest only through what is covered.
	req.OnStart, req.Fresh, req.LocalEnv = nil, false, nil

	var err error
	if r.Containment.Secrets, err = c.m.secretsByValue(r.Containment.Secrets); err != nil {
		return "", err
	}
	// The agent of this build is in the saved memory.
	build, err := payload.ID()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	err = json.NewEncoder(sum).Encode([]any{
		req, r, c.repos.key(), c.plan, build,
		c.base.Driver.Name, c.base.Driver.Runtime, c.base.Shape, c.base.Image.ID, c.base.Image.Config,
	})
	return fmt.Sprintf("%s-%x", names.Slug(c.repos.first().Name), sum.Sum(nil)[:16]), err
}

// secretsByValue gives secrets their values in place of where those are kept:
// a reference is new at each create, and a stored value may have been changed.
func (m *Manager) secretsByValue(granted []api.Secret) (list []api.Secret, err error) {
	for _, secret := range granted {
		if secret.Value, err = secrets.Store(m.home).Value(secret); err != nil {
			return nil, err
		}
		secret.Ref = ""
		list = append(list, secret)
	}
	return list, nil
}

// pruneSetups deletes the captured set-ups and the downloaded features.
func (m *Manager) pruneSetups() error {
	return errors.Join(m.setups.Prune(), os.RemoveAll(m.cache.Features()))
}

func checkOnStart(commands []string) error {
	if len(commands) > maxOnStart {
		return problem.New(problem.Invalid, "%d --on-start commands are too many", len(commands)).Next("use at most %d, or put them in a script", maxOnStart)
	}
	for _, command := range commands {
		if strings.TrimSpace(command) == "" || strings.ContainsRune(command, 0) || int64(len(command)) > maxOnStartBytes {
			return problem.New(problem.Invalid, "the --on-start command %.60q cannot be run", command).
				Next("give a shell command of up to %s, such as 'service redis-server start'", units.FormatSize(maxOnStartBytes))
		}
	}
	return nil
}

// startServices runs first and then the commands of --on-start, now and after each boot from disk.
func (b *batch) startServices(w *observed, first hook.Sequence, onStart []string) error {
	var all []hook.Sequence
	if len(first.Hooks) > 0 {
		all = append(all, first)
	}
	// Each is a sequence of its own, so that one that never ends holds no other back.
	for _, command := range onStart {
		all = append(all, hook.Sequence{Hooks: []hook.Hook{{
			Name: fmt.Sprintf("--on-start %.60q", command), Commands: []hook.Command{{Argv: hook.Shell(command)}},
		}}})
	}
	return b.keepLog(w, supervisor.OnStart(b.ctx, w.dir, all))
}

// keepLog saves the output of hooks that failed, as their workspace is about to be deleted.
func (b *batch) keepLog(w *observed, err error) error {
	if err == nil {
		return nil
	}
	return bases.KeepLog(b.ctx, b.m.home, w.dir, err)
}
