package build

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/buildproto"
	"sbx/internal/state/hook"
	"sbx/pkg/api"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

const (
	// maxArgument is the longest that Linux passes to a program.
	maxArgument = 128<<10 - 1
	// maxOutput is how much of what a step prints is shown and logged. An error has the very end.
	maxOutput = 16 << 20
)

func (s *stage) run(ctx context.Context, in dockerfile.Instruction, c *instructions.RunCommand) error {
	// --security=insecure needs nothing: root in a guest has all that its driver allows.
	if network := instructions.GetNetwork(c); network != instructions.NetworkDefault {
		progress.Notice(ctx, "%s: --network=%s is not honoured; the step has the network of the rest of the build", in.Where, network)
	}
	if devices := instructions.GetDevices(c); len(devices) > 0 {
		return in.Fault("a build has none of the host's devices, so not %q", devices[0].Name).Next("leave out --device")
	}
	mounts, err := s.mounts(ctx, in, instructions.GetMounts(c))
	if err != nil {
		return err
	}
	command := api.ExecRequest{Argv: c.CmdLine, User: cmp.Or(s.meta.Config.User, "root"), Workdir: cmp.Or(s.meta.Config.Workdir, "/"), Env: s.vars()}
	if c.PrependShell {
		script, isProgram := scriptOf(c)
		if isProgram || len(script) > maxArgument {
			m := programMount(script)
			mounts, script = append(mounts, m), m.target
		}
		command.Argv = s.inShell(script)
	}
	if err := envvar.Check(command.Env); err != nil {
		return err
	}
	// JSON would make one key of two values that are not UTF-8.
	inputs := []string{s.Network, fmt.Sprintf("%q %q %q %q", []string(command.Argv), command.User, command.Workdir, envvar.List(command.Env))}
	for _, m := range mounts {
		inputs = append(inputs, m.argument(), m.key)
	}
	// The guest has these already, under the settings for the host's network, which must win.
	for _, entry := range s.base.Config.Env {
		if name, value, _ := strings.Cut(entry, "="); command.Env[name] == value {
			delete(command.Env, name)
		}
	}
	ran := false
	err = s.addLayer(ctx, in, inputs, func(job *store.Job, layer io.Writer) error {
		ran = true
		return s.execute(ctx, in, job, command, mounts, layer)
	})
	if ran {
		s.inGuest = len(s.archives)
	}
	return err
}

// scriptOf gives what the shell is to read. If that is a program with an
// interpreter of its own, it has to be run as a file instead.
func scriptOf(c *instructions.RunCommand) (text string, isProgram bool) {
	text = c.CmdLine[0]
	if len(c.Files) > 0 && parser.MustParseHeredoc(text) != nil {
		if text = c.Files[0].Data; c.Files[0].Chomp {
			text = parser.ChompHeredocContent(text)
		}
		return text, strings.HasPrefix(text, "#!")
	}
	for _, doc := range c.Files {
		text += "\n" + doc.Data + doc.Name
	}
	return text, false
}

func (s *stage) execute(ctx context.Context, in dockerfile.Instruction, job *store.Job, command api.ExecRequest, mounts []mount, layer io.Writer) error {
	if err := s.prepare(ctx, mounts); err != nil {
		return err
	}
	progress.Step(progress.WithLog(ctx, job.LogPath()), "%s", stepName(in))
	if err := s.runCommand(ctx, in, job, command); err != nil {
		return err
	}
	budget, err := rootfs.BudgetIn(job.Path(""))
	if err != nil {
		return err
	}
	s.noted = len(mounts) == 0
	return pipe(
		func(w io.Writer) error { return s.help(ctx, nil, w, buildproto.Diff) },
		func(r io.Reader) error { return rootfs.Clean(layer, r, budget) })
}

func (s *stage) runCommand(ctx context.Context, in dockerfile.Instruction, job *store.Job, command api.ExecRequest) error {
	log, err := os.OpenFile(job.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	var logged, code int
	var runErr error
	failure := hook.Hook{Name: stepName(in), Commands: []hook.Command{{}}}.Run(ctx, func(ctx context.Context, _ []string, output io.Writer) (int, error) {
		code, runErr = s.guest.Run(ctx, command, nil, output, output)
		return code, runErr
	}, func(lines string) {
		if logged += len(lines); logged > maxOutput {
			return
		}
		_, _ = log.WriteString(termtext.Lines(lines)) // a step does not fail for its log
		if !s.Quiet {
			progress.Report(ctx, progress.Event{Output: lines})
		}
	})
	switch {
	case runErr != nil || failure == nil:
		return runErr
	case code == 128+int(syscall.SIGKILL):
		return problem.From(failure).Next("if it ran out of memory, try a larger --memory; its output is in %s", job.LogPath())
	}
	return problem.From(failure).Next("the steps before it are cached, so mend it and build again; its output is in %s", job.LogPath())
}
