package build

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"sbx/internal/buildproto"
	"sbx/internal/envvar"
	"sbx/internal/payload"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/pkg/api"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

// maxArgument is the longest that Linux passes to a program.
const maxArgument = 128<<10 - 1

func (s *stage) run(ctx context.Context, in dockerfile.Instruction) error {
	mounts, err := s.mounts(ctx, in)
	if err != nil {
		return at(in, err)
	}
	command := api.ExecRequest{Argv: in.Args, User: cmp.Or(s.meta.Config.User, "root"), Workdir: cmp.Or(s.meta.Config.Workdir, "/"), Env: s.vars()}
	if !in.JSON {
		script, isProgram := in.Script()
		if isProgram || len(script) > maxArgument {
			m := programMount(script)
			mounts, script = append(mounts, m), m.target
		}
		command.Argv = append(slices.Clone(s.meta.Shell), script)
		if len(s.meta.Shell) == 0 {
			command.Argv = []string{"/bin/sh", "-c", script}
		}
	}
	if err := envvar.Check(command.Env); err != nil {
		return at(in, err)
	}
	// JSON would make one key of two values that are not UTF-8.
	inputs := []string{s.Network, fmt.Sprintf("%q %q %q %q", []string(command.Argv), command.User, command.Workdir, envvar.List(command.Env))}
	for _, m := range mounts {
		inputs = append(inputs, m.target, m.key)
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

func (s *stage) execute(ctx context.Context, in dockerfile.Instruction, job *store.Job, command api.ExecRequest, mounts []mount, layer io.Writer) error {
	if in.Flag("network") == "none" {
		progress.Notice(ctx, "%s: --network=none is not honoured; the step has the network of the rest of the build", in.Where)
	}
	if err := s.prepare(ctx, mounts); err != nil {
		return err
	}
	progress.Step(ctx, "%s", stepName(in))
	log, err := os.OpenFile(job.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	out := &output{log: log}
	code, err := s.guest.Run(ctx, command, nil, out, out)
	if err != nil {
		return err
	}
	if code != 0 {
		next := "correct that line; the steps before it are cached"
		if code == 137 {
			next = "it may have run out of memory, so try a larger --memory"
		}
		return problem.New(problem.Invalid, "%s failed with exit code %d%s", stepName(in), code, out.ending()).Next("%s; its whole output is in %s", next, job.LogPath())
	}
	budget, err := newBudget(job)
	if err != nil {
		return err
	}
	s.noted = len(mounts) == 0
	return pipe(
		func(w io.Writer) error { return s.help(ctx, nil, w, buildproto.Diff) },
		func(r io.Reader) error { return rootfs.Clean(layer, r, budget) })
}

// pipe joins two functions, and gives the first error of either.
func pipe(produce func(io.Writer) error, consume func(io.Reader) error) error {
	r, w := io.Pipe()
	var group errgroup.Group
	group.Go(func() error {
		err := produce(w)
		w.CloseWithError(err)
		return err
	})
	err := consume(r)
	r.CloseWithError(err)
	return cmp.Or(err, group.Wait())
}

// prepare has a guest running with the stage's files as they are now.
func (s *stage) prepare(ctx context.Context, mounts []mount) (err error) {
	if s.guest == nil {
		if s.guest, err = s.Start(ctx, s.baseName, s.base); err != nil {
			return err
		}
		s.inGuest = 1
	}
	missing := s.archives[s.inGuest:]
	if s.noted && len(missing)+len(mounts) == 0 {
		return nil
	}
	args := []string{buildproto.Prepare}
	for _, m := range mounts {
		args = append(args, m.target)
	}
	s.inGuest, s.noted = len(s.archives), true
	return pipe(
		func(w io.Writer) error {
			for _, archive := range missing {
				if err := copyFile(w, archive); err != nil {
					return err
				}
			}
			return writeMounts(w, mounts)
		},
		func(r io.Reader) error { return s.help(ctx, r, io.Discard, args...) })
}

func copyFile(w io.Writer, name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// help runs sbx's own helper in the guest.
func (s *stage) help(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	argv, err := payload.HelperArgv(append([]string{buildproto.Mode}, args...)...)
	if err != nil {
		return err
	}
	// An image's settings for its own programs must not be applied to this one.
	command := api.ExecRequest{Argv: argv, User: "0:0", Workdir: "/", Env: map[string]string{"LD_PRELOAD": "", "LD_AUDIT": ""}}
	complaint := &output{log: io.Discard}
	code, err := s.guest.Run(ctx, command, stdin, stdout, complaint)
	switch {
	case err != nil || code == 0:
		return err
	case args[0] == buildproto.Fetch:
		return problem.New(problem.Unavailable, "the download failed%s", complaint.ending()).Next("check the address, and that a workspace can reach it")
	}
	return problem.New(problem.Unavailable, "the files of the step could not be moved%s", complaint.ending()).Next("if the guest's disk is full, try a larger --disk")
}

func (s *stage) stopGuest() {
	if s.guest != nil {
		s.guest.Close()
		s.guest = nil
	}
}
