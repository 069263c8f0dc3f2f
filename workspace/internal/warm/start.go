package warm

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/hook"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
)

//go:embed start.sh
var startScript string

const (
	// readyLimit is how long a template may take to get ready.
	readyLimit = 5 * time.Minute
	// startName is that of the hook, in stored machines too.
	startName = "the template's start"
)

// EnvHook writes a workspace's variables to a file in its guest. A process that was
// captured with the template is older than they are, and has no other way to learn them.
// The agent keeps the file current from then on, unless it is an older one.
func EnvHook() hook.Hook {
	return hook.Hook{
		Name: "the template's update of its variables", Optional: true,
		Commands: []hook.Command{{Argv: hook.Shell("umask 077; exec cat /proc/self/environ >" + agentproto.EnvironFile)}},
	}
}

// HasStart reports whether a machine is from a template that starts something.
func HasStart(r machine.Record) bool {
	return slices.ContainsFunc(r.OnStart, func(s hook.Sequence) bool {
		return slices.ContainsFunc(s.Hooks, func(h hook.Hook) bool { return h.Name == startName })
	})
}

func startSequence(s image.Start) hook.Sequence {
	limit := max(int(timeouts.Scale(readyLimit).Seconds()), 1)
	argv := append(hook.Shell(startScript), "sbx", s.Command, s.Ready, strconv.Itoa(limit))
	for _, port := range s.Ports {
		argv = append(argv, strconv.Itoa(port))
	}
	return hook.Sequence{Hooks: []hook.Hook{EnvHook(), {Name: startName, Commands: []hook.Command{{Argv: argv}}}}}
}

// getReady runs the start of the template that has booted in dir, and waits for it.
func (c *Cache) getReady(ctx context.Context, base Base, dir layout.Workspace) error {
	if base.Start.IsZero() {
		return nil
	}
	// The script has a limit of its own, and says what it waited for, unless the ready command hangs.
	limited, cancel := timeouts.Within(ctx, 2*readyLimit)
	defer cancel()
	err := c.supervisors.SetUp(limited, dir, startSequence(base.Start))
	if err == nil || ctx.Err() != nil {
		return err
	}
	if errors.Is(limited.Err(), context.DeadlineExceeded) {
		err = problem.New(problem.Timeout, "its ready command does not end")
	}
	// With a next step, the driver is not taken to be at fault.
	return problem.New(problem.Unavailable, "%w", err).
		Next("mend the template's start command, ready command or ports; if it ran out of memory, try a larger --memory")
}

// keepStart has the paused machine run its start again after each boot from disk.
func keepStart(base Base, m layout.Machine) error {
	if base.Start.IsZero() {
		return nil
	}
	record, err := machine.Read(m)
	if err != nil {
		return err
	}
	record.OnStart, record.ForwardPorts = []hook.Sequence{startSequence(base.Start)}, base.Start.Ports
	return record.Write(m)
}

// Prepare boots a base ahead of the first create, if nobody has.
func (c *Cache) Prepare(ctx context.Context, base Base) error {
	key, err := base.Key()
	if err != nil {
		return err
	}
	return c.fetch(ctx, key, base)
}
