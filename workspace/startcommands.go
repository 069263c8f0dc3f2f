package workspace

import (
	"fmt"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/state/hook"
	"sbx/pkg/api"
)

// Start commands are in the machine's record, so that captures have them. A change of them commits in the
// workspace's record, together with the other settings, and then moves on to the machine's.

// One of these starts the name of each start command's hook, in stored machines too.
const (
	onStartName         = "--on-start "
	personalOnStartName = "your on-start "
)

// sequencesOf gives each command a sequence of its own, so that one that never ends holds no other back.
func sequencesOf(commands []string) (all []hook.Sequence) {
	for _, command := range commands {
		all = append(all, hook.Sequence{Hooks: []hook.Hook{{
			Name: fmt.Sprintf("%s%.60q", onStartName, command), Commands: []hook.Command{{Argv: hook.Shell(command)}},
		}}})
	}
	return all
}

// commandOf is empty for a sequence that is the project's, and not the user's.
func commandOf(sequence hook.Sequence) string {
	if len(sequence.Hooks) != 1 || len(sequence.Hooks[0].Commands) != 1 {
		return ""
	}
	name, argv := sequence.Hooks[0].Name, sequence.Hooks[0].Commands[0].Argv
	if len(argv) == 0 || !strings.HasPrefix(name, onStartName) && !strings.HasPrefix(name, personalOnStartName) {
		return ""
	}
	return argv[len(argv)-1]
}

// startSequences are all that follow a boot.
func (w *workspace) startSequences() []hook.Sequence {
	if w.record.NextOnStart != nil {
		return *w.record.NextOnStart
	}
	return w.machine.OnStart
}

func (w *workspace) startCommands() []string {
	commands := []string{}
	for _, sequence := range w.startSequences() {
		if command := commandOf(sequence); command != "" {
			commands = append(commands, command)
		}
	}
	return commands
}

// editStartCommands leaves a command that stays in its place.
func (w *workspace) editStartCommands(req api.SetRequest) error {
	before := w.startCommands()
	for _, command := range req.UnsetOnStart {
		if !slices.Contains(before, command) {
			return problem.New(problem.NotFound, "%s has no start command %.60q", w.name, command).
				Next("give it exactly as `sbx set %s` lists it, or remove them all with --clear-on-start", w.name)
		}
	}
	next := slices.DeleteFunc(append([]hook.Sequence{}, w.startSequences()...), func(sequence hook.Sequence) bool {
		command := commandOf(sequence)
		return command != "" && !slices.Contains(req.OnStart, command) && (req.ClearOnStart || slices.Contains(req.UnsetOnStart, command))
	})
	if err := checkOnStart(req.OnStart); err != nil {
		return err
	}
	for i, command := range req.OnStart {
		if !slices.Contains(before, command) && !slices.Contains(req.OnStart[:i], command) {
			next = append(next, sequencesOf([]string{command})...)
		}
	}
	unchanged := w.record.NextOnStart
	if w.record.NextOnStart = &next; slices.Equal(w.startCommands(), before) {
		w.record.NextOnStart = unchanged
	}
	// Creates from snapshots can pile up more than the limit, which must not keep one from removing some.
	if after := w.startCommands(); len(after) > len(before) {
		return checkOnStart(after)
	}
	return nil
}

// settleStartCommands is for the holder of the workspace's lock, before any operation. It can be repeated after a crash.
func (s *stateDir) settleStartCommands(w *workspace) {
	if w.record.NextOnStart == nil {
		return
	}
	settled := w.record
	w.machine.OnStart, settled.NextOnStart = *w.record.NextOnStart, nil
	err := w.machine.Write(w.dir.Machine())
	if err == nil {
		err = settled.write(w.dir)
	}
	if err != nil {
		// A full disk must not keep the workspace from being stopped. The next operation tries again.
		s.log.Warn("could not store the start commands with the machine", "name", w.name, "error", err)
		return
	}
	w.record = settled
}
