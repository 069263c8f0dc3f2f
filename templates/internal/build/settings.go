package build

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sbx/internal/base/envvar"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/store"
)

const maxLabels = 1 << 20 // bytes

func (s *stage) carryOut(ctx context.Context, in dockerfile.Instruction) error {
	if err := in.Expand(s.vars()); err != nil {
		return err
	}
	switch c := in.Command.(type) {
	case *instructions.RunCommand:
		return s.run(ctx, in, c)
	case *instructions.CopyCommand:
		return s.copy(ctx, &copying{in: in, CopyCommand: c})
	case *instructions.AddCommand:
		common := &instructions.CopyCommand{SourcesAndDest: c.SourcesAndDest, Chown: c.Chown, Chmod: c.Chmod, ExcludePatterns: c.ExcludePatterns}
		return s.copy(ctx, &copying{in: in, CopyCommand: common, checksum: c.Checksum, unpackFlag: c.Unpack})
	case *instructions.WorkdirCommand:
		return s.changeDir(ctx, in, path.Clean(s.absolute(c.Path)))
	case *instructions.ArgCommand:
		return s.declare(in, s.args, s.vars)
	case *instructions.EnvCommand:
		return s.setEnv(c.Env)
	case *instructions.LabelCommand:
		return s.setLabels(in, c.Labels)
	case *instructions.UserCommand:
		s.meta.Config.User = c.User
	case *instructions.ShellCommand:
		s.meta.Shell = c.Shell
	case *instructions.OnbuildCommand:
		s.meta.OnBuild = append(s.meta.OnBuild, c.Expression)
	case *instructions.Stage:
		return in.Fault("FROM cannot be a trigger")
	}
	return s.describeProcess(in)
}

// vars are what an instruction sees. Of an ENV and an ARG with one name, the later wins, as in BuildKit.
func (s *stage) vars() map[string]string {
	vars := envvar.Map(append([]string{"PATH=" + envvar.DefaultPath}, s.meta.Config.Env...))
	maps.Copy(vars, s.args)
	return vars
}

// declare carries out an ARG.
func (b *builder) declare(in dockerfile.Instruction, into map[string]string, vars func() map[string]string) (err error) {
	for _, arg := range in.Command.(*instructions.ArgCommand).Args {
		value, given := b.Args[arg.Key]
		if !given && arg.Value != nil {
			if value, err = in.Word(*arg.Value, vars()); err != nil {
				return err
			}
		} else if !given {
			if value, given = b.globals[arg.Key]; !given {
				continue
			}
		}
		into[arg.Key] = value
		if err := envvar.Check(into); err != nil {
			return at(in, err)
		}
	}
	return nil
}

func (s *stage) setEnv(pairs instructions.KeyValuePairs) error {
	all := s.vars()
	for _, pair := range pairs {
		all[pair.Key] = pair.Value
		if err := envvar.Check(all); err != nil {
			return err
		}
		delete(s.args, pair.Key)
		env := slices.DeleteFunc(s.meta.Config.Env, func(entry string) bool { return strings.HasPrefix(entry, pair.Key+"=") })
		s.meta.Config.Env = append(env, pair.String())
	}
	return nil
}

func (s *stage) setLabels(in dockerfile.Instruction, pairs instructions.KeyValuePairs) error {
	if s.meta.Labels == nil {
		s.meta.Labels = map[string]string{}
	}
	for _, pair := range pairs {
		s.meta.Labels[pair.Key] = pair.Value
	}
	size := 0
	for name, value := range s.meta.Labels {
		if size += len(name) + len(value); size > maxLabels {
			return in.Fault("the labels take more than %d bytes", maxLabels)
		}
	}
	return nil
}

// absolute keeps the dots of a path, which mean something else after a link.
func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return s.meta.Config.Workdir + "/" + name
}

// changeDir makes a missing directory for the present user, as BuildKit does.
func (s *stage) changeDir(ctx context.Context, in dockerfile.Instruction, dir string) (err error) {
	s.meta.Config.Workdir = dir
	return s.addLayer(ctx, in, []string{dir, s.meta.Config.User}, func(_ *store.Job, w io.Writer) error {
		return s.place(ctx, in, w, func(p *placer) error {
			if _, found, _ := p.tree.Resolve(dir, true); found != nil && found.IsDir() {
				return nil
			}
			if p.owner, err = findOwner(p.tree, s.meta.Config.User); err != nil {
				return err
			}
			_, err := p.makeDirs(dir)
			return err
		})
	})
}
