package compose

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"sbx/internal/base/envvar"
	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentproto"
	"sbx/templates/internal/stored"
)

// maxPlanBytes bounds what the workspace's record, and each hello, holds of the services.
const maxPlanBytes = units.MiB

// Tools are what a project needs to become a plan.
type Tools struct {
	Pull  func(ctx context.Context, ref string) (*image.Image, error)
	Build func(context.Context, Build) (*image.Image, error)
	// Bind gives the guest's path for what a service binds, or else why there is none.
	Bind func(source string) (inGuest, whyNot string, _ error)
	// Checkout is the repository's directory in the guest, and CheckoutSource the path that the project knows it by.
	Checkout, CheckoutSource string
}

// A Build is a service's Dockerfile and what it is run with.
type Build struct {
	Context, Dockerfile string
	// Inline replaces the Dockerfile unless it is empty.
	Inline, Target string
	Args           map[string]string
	// Images are the names that other services' builds have given.
	Images map[string]*image.Image
}

// A Plan is how to run a project in a workspace.
type Plan struct {
	Services []agentproto.Service
	Roots    Roots
	// Main is the image of the service that is the workspace, if there is one, and MainEnv what the project sets for that.
	Main    *image.Image
	MainEnv []string
}

// Plan gets or builds each service's image.
func (p *Project) Plan(ctx context.Context, tools Tools) (*Plan, error) {
	plan := &Plan{Services: make([]agentproto.Service, len(p.ordered))}
	// What needs no image comes first: a mistake there should not cost a build.
	for i, s := range p.ordered {
		out := &plan.Services[i]
		if out.Name = s.Name; s.Name != p.source.Main {
			out.Root = path.Join(agentproto.ComposeDir, "roots", s.Name)
		}
		env, err := p.environment(s)
		if err != nil {
			return nil, err
		}
		out.Env = envvar.List(env)
		if out.Mounts, err = p.mounts(s, tools); err != nil {
			return nil, err
		}
	}
	if err := p.connect(plan.Services); err != nil {
		return nil, err
	}
	images, err := p.images(ctx, tools)
	if err != nil {
		return nil, err
	}
	for i, s := range p.ordered {
		out, img := &plan.Services[i], images[s.Name]
		if s.Name == p.source.Main {
			plan.Main, plan.MainEnv = img, out.Env
		}
		if err := p.complete(out, s, stored.Of(img).Meta); err != nil {
			return nil, err
		}
		plan.Roots = append(plan.Roots, root{dir: out.Root, image: img, seeds: p.seeds(s, out.Mounts, tools)})
	}
	if text, _ := json.Marshal(plan.Services); int64(len(text)) > maxPlanBytes {
		return nil, problem.New(problem.Invalid, "the services' commands, variables, configs and secrets come to more than %s", units.FormatSize(maxPlanBytes)).
			Next("bind large files from the repository instead")
	}
	return plan, nil
}

// images builds before it pulls, since one service may run the image that another builds.
func (p *Project) images(ctx context.Context, tools Tools) (map[string]*image.Image, error) {
	byService, byName := map[string]*image.Image{}, map[string]*image.Image{}
	for _, s := range p.ordered {
		if s.Build == nil {
			continue
		}
		b := Build{
			Context: p.mirror.original(s.Build.Context), Dockerfile: s.Build.Dockerfile, Inline: s.Build.DockerfileInline, Target: s.Build.Target,
			Args: s.Build.Args.Resolve(p.mirror.env.Resolve).RemoveEmpty().ToMapping(), Images: maps.Clone(byName),
		}
		if !path.IsAbs(b.Context) {
			return nil, p.fault(s, "build", "", "names a remote context, which sbx does not fetch").Next("use a directory of the repository, or an image")
		}
		if !path.IsAbs(b.Dockerfile) {
			b.Dockerfile = path.Join(b.Context, b.Dockerfile)
		}
		img, err := tools.Build(ctx, b)
		if err != nil {
			return nil, fmt.Errorf("build the service %s: %w", s.Name, err)
		}
		name := strings.TrimSuffix(cmp.Or(s.Image, p.model.Name+"-"+s.Name), ":latest")
		byService[s.Name], byName[name], byName[name+":latest"] = img, img, img
	}
	for _, s := range p.ordered {
		if s.Build != nil {
			continue
		}
		if byName[s.Image] == nil {
			img, err := tools.Pull(ctx, s.Image)
			if err != nil {
				return nil, fmt.Errorf("the image of the service %s: %w", s.Name, err)
			}
			byName[s.Image] = img
		}
		byService[s.Name] = byName[s.Image]
	}
	return byService, nil
}

// environment lays `environment` over the env files.
func (p *Project) environment(s types.ServiceConfig) (map[string]string, error) {
	own := s.Environment.Resolve(p.mirror.env.Resolve).RemoveEmpty().ToMapping()
	env := types.Mapping{}
	for _, file := range s.EnvFiles {
		name := p.mirror.original(file.Path)
		values, err := p.readServiceEnv(name, file.Format, func(key string) (string, bool) {
			for _, from := range []types.Mapping{p.mirror.env, own, env} {
				if value, set := from[key]; set {
					return value, true
				}
			}
			return "", false
		})
		if problem.Is(err, problem.NotFound) && !bool(file.Required) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", p.describe(s, "env_file", path.Base(name), "cannot be read"), err)
		}
		maps.Copy(env, values)
	}
	maps.Copy(env, own)
	if err := envvar.Check(env); err != nil {
		return nil, fmt.Errorf("%s: %w", p.describe(s, "environment", "", "cannot be used"), err)
	}
	return env, nil
}

func (p *Project) readServiceEnv(name, format string, lookup func(string) (string, bool)) (map[string]string, error) {
	if format != "raw" {
		return p.source.readEnvFile(name, lookup)
	}
	text, err := p.source.Files.Read(name)
	lines := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return !strings.Contains(line, "=") || strings.HasPrefix(line, "#") })
	return envvar.Map(lines), err
}

// complete adds what the service says, or else its image, of how it runs.
func (p *Project) complete(out *agentproto.Service, s types.ServiceConfig, meta stored.Meta) error {
	process := cmp.Or(meta.Process, &stored.Process{})
	// A new entrypoint has no use for the image's arguments.
	entrypoint, command := process.Entrypoint, process.Cmd
	if s.Entrypoint != nil {
		entrypoint, command = s.Entrypoint, nil
	}
	if s.Command != nil {
		command = s.Command
	}
	if slices.Equal(entrypoint, []string{""}) {
		entrypoint = nil
	}
	if out.Argv = slices.Concat(entrypoint, command); len(out.Argv) == 0 && out.Root != "" {
		return p.fault(s, "command", "", "is missing, and the image has none")
	}
	out.Image = cmp.Or(s.Image, p.model.Name+"-"+s.Name)
	out.Env = envvar.List(envvar.Map(slices.Concat(meta.Config.Env, out.Env)))
	out.User, out.Workdir = cmp.Or(s.User, meta.Config.User), path.Join("/", cmp.Or(s.WorkingDir, meta.Config.Workdir))
	out.Init, out.OpenStdin, out.TTY = s.Init != nil && *s.Init, s.StdinOpen, s.Tty
	out.StopSignal, out.StopGrace = cmp.Or(s.StopSignal, process.StopSignal), duration(s.StopGracePeriod, 10*time.Second)
	out.Exposed = append(out.Exposed, process.Exposed...)
	slices.Sort(out.Exposed)
	out.Exposed = slices.Compact(out.Exposed)
	out.HealthCheck = healthCheck(s.HealthCheck, cmp.Or(process.HealthCheck, &stored.HealthCheck{}), meta.Shell)
	out.Restart, out.MaxRestarts = restartPolicy(s)
	if s.GetScale() > 1 {
		p.warn(s, "deploy.replicas", "", "or scale is not honoured: one copy runs")
	}
	for _, name := range slices.Sorted(maps.Keys(s.DependsOn)) {
		if d := s.DependsOn[name]; p.runs(name) {
			out.DependsOn = append(out.DependsOn, agentproto.Dependency{Service: name, Condition: cmp.Or(d.Condition, agentproto.ConditionStarted), Optional: !d.Required})
		}
	}
	return nil
}

// duration takes zero for unset, as Docker does.
func duration(given *types.Duration, otherwise ...time.Duration) time.Duration {
	if given != nil && *given > 0 {
		return time.Duration(*given)
	}
	return cmp.Or(otherwise...)
}

func healthCheck(given *types.HealthCheckConfig, ofImage *stored.HealthCheck, shell []string) *agentproto.HealthCheck {
	given = cmp.Or(given, &types.HealthCheckConfig{})
	test := []string(given.Test)
	if len(test) == 0 {
		test = ofImage.Test
	}
	if given.Disable || len(test) < 2 || test[0] == "NONE" {
		return nil
	}
	check := &agentproto.HealthCheck{
		Argv:          test[1:],
		Interval:      duration(given.Interval, ofImage.Interval, 30*time.Second),
		Timeout:       duration(given.Timeout, ofImage.Timeout, 30*time.Second),
		StartPeriod:   duration(given.StartPeriod, ofImage.StartPeriod),
		StartInterval: duration(given.StartInterval, ofImage.StartInterval, 5*time.Second),
		Retries:       cmp.Or(count(given.Retries), ofImage.Retries, 3),
	}
	if test[0] == "CMD-SHELL" {
		if len(shell) == 0 {
			shell = []string{"/bin/sh", "-c"}
		}
		check.Argv = slices.Concat(shell, test[1:])
	}
	return check
}

func count(given *uint64) int {
	if given == nil {
		return 0
	}
	return int(min(*given, 1<<20))
}

func restartPolicy(s types.ServiceConfig) (policy string, attempts int) {
	policy, limit, _ := strings.Cut(s.Restart, ":")
	_, _ = fmt.Sscan(limit, &attempts) // none is no limit
	if s.Deploy != nil && s.Deploy.RestartPolicy != nil {
		policy, attempts = cmp.Or(s.Deploy.RestartPolicy.Condition, "any"), count(s.Deploy.RestartPolicy.MaxAttempts)
	}
	switch policy {
	case types.RestartPolicyAlways, types.RestartPolicyUnlessStopped, "any":
		return agentproto.RestartAlways, attempts
	case types.RestartPolicyOnFailure:
		return agentproto.RestartOnFailure, attempts
	}
	return "", 0
}
