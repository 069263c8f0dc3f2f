package workspace

import (
	"context"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/hook"
	"sbx/workspace/internal/warm"
)

const (
	maxOnStart      = 16
	maxOnStartBytes = 64 * units.KiB
)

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
func (c *creation) startServices(ctx context.Context, w *workspace, first hook.Sequence, onStart []string) error {
	var all []hook.Sequence
	if len(first.Hooks) > 0 {
		all = append(all, first)
	}
	return c.keepLog(ctx, w, c.supervisors.OnStart(ctx, w.dir, append(all, sequencesOf(onStart)...)))
}

// keepLog saves the output of hooks that failed, as their workspace is about to be deleted.
func (c *creation) keepLog(ctx context.Context, w *workspace, err error) error {
	if err == nil {
		return nil
	}
	return warm.KeepLog(ctx, c.home, w.dir, err)
}
