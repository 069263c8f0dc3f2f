// Package hook is the commands that sbx runs on a user's behalf while it sets a
// workspace up or boots it, and how their output and failures are told.
package hook

import (
	"context"
	"fmt"
	"io"
	"strings"

	"sbx/internal/base/problem"
)

// A Sequence is hooks that run one after another, until one fails.
type Sequence struct {
	Hooks []Hook `json:"hooks"`
	// ShellFlags, such as "-lic", asks for the variables that the user's shell
	// exports when it is started with them. Empty means that no shell is asked.
	ShellFlags string `json:"shell_flags,omitempty"`
}

// A Hook is commands that run at the same time.
type Hook struct {
	// Name is what the user knows it by, such as postCreateCommand.
	Name     string    `json:"name"`
	Commands []Command `json:"commands"`
	// User is empty for the workspace's own.
	User string `json:"user,omitempty"`
	// Optional says that its failure is worth a notice and no more.
	Optional bool `json:"optional,omitempty"`
}

// A Command has a name if its hook has several.
type Command struct {
	Name string   `json:"name,omitempty"`
	Argv []string `json:"argv"`
}

// Shell is the argv that has a POSIX shell run script.
func Shell(script string) []string { return []string{"/bin/sh", "-c", script} }

// A Runner runs one program to its end. It may write output from several goroutines.
type Runner func(ctx context.Context, argv []string, output io.Writer) (code int, err error)

// Run starts all the commands, and passes their output to show as whole lines
// of plain text. It returns at the first failure, and leaves it to the caller
// whether to end the other commands by canceling ctx.
func (h Hook) Run(ctx context.Context, run Runner, show func(lines string)) error {
	results := make(chan error, len(h.Commands))
	for _, command := range h.Commands {
		go func() { results <- h.runOne(ctx, command, run, show) }()
	}
	for range h.Commands {
		if err := <-results; err != nil {
			return err
		}
	}
	return nil
}

func (h Hook) runOne(ctx context.Context, command Command, run Runner, show func(string)) error {
	name, out := h.Name, &output{show: show}
	if command.Name != "" {
		name, out.prefix = fmt.Sprintf("%s %.80q", h.Name, command.Name), fmt.Sprintf("[%.80s] ", command.Name)
	}
	code, err := run(ctx, command.Argv, out)
	tail := out.finish()
	switch {
	case err != nil:
		return fmt.Errorf("run %s: %w", name, err)
	case code == 0:
		return nil
	case len(tail) == 0:
		return problem.New(problem.Unavailable, "%s failed with exit code %d and no output", name, code)
	}
	return problem.New(problem.Unavailable, "%s failed with exit code %d:\n    %s", name, code, strings.Join(tail, "\n    "))
}

// Summary gives an error of [Hook.Run] without the command's output.
func Summary(err error) string {
	first, _, _ := strings.Cut(err.Error(), ":\n")
	return first
}
