package devcontainer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"sbx/internal/base/envvar"
	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/hook"
	"sbx/internal/sys/hostnet"
	"sbx/pkg/driver"
	"sbx/templates/internal/compose"
)

// A Plan is how to make a workspace of a configuration. With the image's ID,
// its JSON covers all that the configuration gives a set-up.
type Plan struct {
	Image *image.Image `json:"-"`
	// ImageName is what to call the image.
	ImageName string
	Config    image.Config
	// Needs are the least sizes. Zero means any.
	Needs driver.Shape
	Ports []int

	// Checkout is the repository's directory in the guest.
	Checkout string
	// Copies go in after the repository.
	Copies []Copy
	// Entrypoints run before SetUp, and before OnStart after each later boot.
	Entrypoints, SetUp, OnStart hook.Sequence

	// Services start before all of those. Image lacks their roots, which are added last.
	Services []agentproto.Service
	roots    compose.Roots
}

// RootsOf gives the images of a plan's services.
func RootsOf(p Plan) compose.Roots { return p.roots }

// report passes on the warnings that are new.
func (c *Config) report(ctx context.Context) {
	for ; c.told < len(c.notes.warnings); c.told++ {
		progress.Notice(ctx, "%s", c.notes.warnings[c.told])
	}
}

// Prepare gets or builds the image. env is what the user sets for every command.
func (c *Config) Prepare(ctx context.Context, tools Tools, env map[string]string) (*Plan, error) {
	if err := c.Refusal(); err != nil {
		return nil, err
	}
	c.report(ctx)
	defer c.report(ctx)
	ctx = hostnet.ForStranger(ctx, !c.source.Trust)
	// The features come first: a mistyped name should not cost a build.
	features, err := c.gatherFeatures(ctx, fetcher{tools.Cache.Features()}, filepath.Join(tools.Scratch, featuresDir))
	if err != nil {
		return nil, err
	}
	services := &compose.Plan{}
	project, files, err := c.loadCompose(ctx, env)
	if project != nil {
		c.report(ctx)
		services, err = c.planServices(ctx, project, files, tools)
	}
	if err != nil {
		return nil, err
	}
	name, base, err := c.baseImage(ctx, tools, services)
	if err != nil {
		return nil, err
	}
	s := c.newSettings()
	if err := s.readLabel(base, name); err != nil {
		return nil, err
	}
	if main := mainService(services); main != nil {
		s.serviceEnv, s.containerUser = services.MainEnv, cmp.Or(s.containerUser, main.User)
	}
	p := &Plan{ImageName: name, Checkout: c.checkout}
	if p.Image, err = s.installFeatures(ctx, tools, base, features); err != nil {
		return nil, err
	}
	if p.Copies, err = s.copies(ctx, tools.Scratch); err != nil {
		return nil, err
	}
	if c.workdir != c.checkout && !holds(c.workdir, c.checkout) {
		p.Copies = append(p.Copies, Copy{Dir: c.workdir})
	}
	if c.source.FS == nil {
		p.Copies = append(p.Copies, Copy{Dir: c.workdir})
	}
	if err := s.complete(p, cmp.Or(s.containerUser, base.Config.User, "root"), env); err != nil || project == nil {
		return p, err
	}
	p.Copies = append(p.Copies, files.copies...)
	s.addServices(p, services)
	return p, nil
}

// complete adds to a plan what needs its image's environment.
func (s *settings) complete(p *Plan, containerUser string, given map[string]string) error {
	c := s.config
	env, err := s.environment(p.Image.Config.Env)
	if err != nil {
		return err
	}
	container := map[string]string{"PATH": envvar.DefaultPath}
	maps.Copy(container, env)
	maps.Copy(container, given)
	for name, value := range s.remoteEnv {
		if delete(env, name); value != nil {
			env[name] = c.expandContainer(*value, container)
		}
	}
	p.Config, p.Needs, p.Ports = p.Image.Config, s.needs, s.ports
	p.Config.User, p.Config.Workdir, p.Config.Env = cmp.Or(s.remoteUser, containerUser), c.workdir, envvar.List(env)

	p.Entrypoints.Hooks = s.entrypoints
	for i := range s.entrypoints {
		// A container's entrypoint that fails does not keep it from starting either.
		s.entrypoints[i].User, s.entrypoints[i].Optional = containerUser, true
	}
	p.SetUp = s.sequence(container, "onCreateCommand", "updateContentCommand", "postCreateCommand")
	p.OnStart = s.sequence(container, "postStartCommand", "postAttachCommand")
	if c.expanded > maxExpansion {
		return problem.New(problem.Invalid, "the variables of %s come to more than %s", c.path, units.FormatSize(maxExpansion)).Next("use fewer")
	}
	if err := envvar.Check(env); err != nil {
		return fmt.Errorf("the environment of %s: %w", c.path, err)
	}
	return nil
}

// environment lays the env files and then containerEnv over the image's.
func (s *settings) environment(ofImage []string) (map[string]string, error) {
	env := envvar.Map(slices.Concat(ofImage, s.serviceEnv))
	fromFiles, err := s.envFromFiles()
	maps.Copy(env, fromFiles)
	// The specification has ${containerEnv:PATH} for remoteEnv alone, but people write it here too.
	before := map[string]string{"PATH": envvar.DefaultPath}
	maps.Copy(before, env)
	for name, value := range s.containerEnv {
		env[name] = s.config.expandContainer(value, before)
	}
	return env, err
}

func (s *settings) sequence(container map[string]string, stages ...string) hook.Sequence {
	sequence := hook.Sequence{ShellFlags: s.shellFlags}
	for _, stage := range stages {
		for _, h := range s.hooks[stage] {
			// It often calls on an editor that is not there.
			h.Optional = stage == "postAttachCommand"
			for _, command := range h.Commands {
				for i, arg := range command.Argv {
					command.Argv[i] = s.config.expandContainer(arg, container)
				}
			}
			sequence.Hooks = append(sequence.Hooks, h)
		}
	}
	return sequence
}
