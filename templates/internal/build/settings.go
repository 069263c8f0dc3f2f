package build

import (
	"context"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"sbx/internal/base/envvar"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/store"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxLabels   = 1 << 20 // bytes
)

func (s *stage) carryOut(ctx context.Context, in dockerfile.Instruction) (err error) {
	switch in.Verb {
	case "RUN":
		return s.run(ctx, in)
	case "COPY", "ADD":
		return s.copy(ctx, in)
	case "WORKDIR":
		return s.changeDir(ctx, in)
	case "ARG":
		return s.declare(in, s.args, s.vars)
	case "ENV":
		return s.setEnv(in)
	case "LABEL":
		return s.setLabels(in)
	case "USER":
		s.meta.Config.User, err = in.Expand(in.Args[0], s.vars())
	case "SHELL":
		s.meta.Shell = in.Args
	case "ONBUILD":
		trigger := strings.TrimSpace(in.Text[len(in.Verb):])
		for _, doc := range in.Heredocs {
			trigger += "\n" + doc.Content + doc.Name
		}
		s.meta.OnBuild = append(s.meta.OnBuild, trigger)
	case "FROM":
		return in.Fault("FROM cannot be a trigger")
	}
	// The others say how a container is started, and a workspace starts no program of the image's.
	return err
}

// vars are what an instruction sees. ENV wins over ARG.
func (s *stage) vars() map[string]string {
	vars := map[string]string{"PATH": defaultPath}
	maps.Copy(vars, s.args)
	for _, entry := range s.meta.Config.Env {
		name, value, _ := strings.Cut(entry, "=")
		vars[name] = value
	}
	return vars
}

// declare carries out an ARG.
func (b *builder) declare(in dockerfile.Instruction, into map[string]string, vars func() map[string]string) (err error) {
	for _, arg := range in.Args {
		name, fallback, hasFallback := strings.Cut(arg, "=")
		value, given := b.Args[name]
		if !given && hasFallback {
			if value, err = in.Expand(fallback, vars()); err != nil {
				return err
			}
		} else if !given {
			if value, given = b.globals[name]; !given {
				continue
			}
		}
		into[name] = value
		if err := envvar.Check(into); err != nil {
			return at(in, err)
		}
	}
	return nil
}

// eachPair expands all the pairs with the values from before the instruction, as Docker does.
func (s *stage) eachPair(in dockerfile.Instruction, set func(name, value string) error) error {
	vars := s.vars()
	for pair := range slices.Chunk(in.Args, 2) {
		name, err := in.Expand(pair[0], vars)
		if err != nil {
			return err
		}
		if name == "" {
			return in.Fault("%s has a value with no name", in.Verb)
		}
		value, err := in.Expand(pair[1], vars)
		if err != nil {
			return err
		}
		if err := set(name, value); err != nil {
			return at(in, err)
		}
	}
	return nil
}

func (s *stage) setEnv(in dockerfile.Instruction) error {
	all := s.vars()
	return s.eachPair(in, func(name, value string) error {
		env := slices.DeleteFunc(s.meta.Config.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
		s.meta.Config.Env, all[name] = append(env, name+"="+value), value
		return envvar.Check(all)
	})
}

func (s *stage) setLabels(in dockerfile.Instruction) error {
	if s.meta.Labels == nil {
		s.meta.Labels = map[string]string{}
	}
	size := 0
	for name, value := range s.meta.Labels {
		size += len(name) + len(value)
	}
	return s.eachPair(in, func(name, value string) error {
		if size += len(name) + len(value); size > maxLabels {
			return in.Fault("the labels take more than %d bytes", maxLabels)
		}
		s.meta.Labels[name] = value
		return nil
	})
}

// absolute keeps the dots of a path, which mean something else after a link.
func (s *stage) absolute(name string) string {
	if path.IsAbs(name) {
		return name
	}
	return s.meta.Config.Workdir + "/" + name
}

// changeDir makes a missing directory for the present user, as BuildKit does.
func (s *stage) changeDir(ctx context.Context, in dockerfile.Instruction) error {
	dir, err := in.Expand(in.Args[0], s.vars())
	if err != nil {
		return err
	}
	dir = path.Clean(s.absolute(dir))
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
