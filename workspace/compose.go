package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

// StartServices starts the Compose services that do not run, and waits until they are ready. It wakes the workspace.
func (p *power) StartServices(ctx context.Context, name string, req api.ServicesRequest) error {
	return p.controlServices(ctx, name, agentproto.ServiceCall{Op: agentproto.ServicesStart, Names: req.Services})
}

// StopServices stops Compose services until they are started or the workspace boots.
func (p *power) StopServices(ctx context.Context, name string, req api.ServicesRequest) error {
	return p.controlServices(ctx, name, agentproto.ServiceCall{Op: agentproto.ServicesStop, Names: req.Services})
}

// RestartServices is StopServices and then StartServices.
func (p *power) RestartServices(ctx context.Context, name string, req api.ServicesRequest) error {
	return p.controlServices(ctx, name, agentproto.ServiceCall{Op: agentproto.ServicesRestart, Names: req.Services})
}

// controlServices does not hold the workspace's lock while it waits, as a service may never be ready.
func (p *power) controlServices(ctx context.Context, name string, call agentproto.ServiceCall) error {
	if err := p.checkServices(name, call.Names...); err != nil {
		return err
	}
	err := p.supervisors.ControlServices(ctx, p.home.Workspace(name), call)
	if !errors.Is(err, supervisorapi.ErrGone) {
		return err
	}
	if err := p.withLock(ctx, name, p.wake); err != nil {
		return err
	}
	return p.supervisors.ControlServices(ctx, p.home.Workspace(name), call)
}

// checkServices also keeps a request from an agent that knows no services, and would run it in the workspace.
func (s *stateDir) checkServices(name string, wanted ...string) error {
	w, err := s.observe(name)
	if err == nil {
		err = w.usable()
	}
	if err != nil {
		return err
	}
	known := w.serviceNames()
	if len(known) == 0 {
		return problem.New(problem.NotFound, "%s has no Compose services", name).Next("`sbx create --compose FILE` makes a workspace that has")
	}
	for _, service := range wanted {
		if !slices.Contains(known, service) {
			return problem.New(problem.NotFound, "%s has no service %.80q", name, service).Next("use one of: %s", strings.Join(known, ", "))
		}
	}
	return nil
}

func (w *workspace) serviceNames() (names []string) {
	for _, service := range w.machine.Services {
		names = append(names, service.Name)
	}
	return names
}

// askNewServices starts or checks the services of a workspace that is being set up.
func (c *creation) askNewServices(ctx context.Context, w *workspace, op string) error {
	if len(w.machine.Services) == 0 {
		return nil
	}
	err := c.supervisors.ControlServices(ctx, w.dir, agentproto.ServiceCall{Op: op})
	if problem.Is(err, problem.Unavailable) {
		// Its own advice is about a workspace that stays.
		err = problem.From(err).Next("mend the service, or name the ones that you need with --service")
	}
	return c.keepLog(ctx, w, err)
}

// composeEnv is what a project's ${NAME} sees of a workspace. A secret is its placeholder, whatever else has that name.
func (w *workspace) composeEnv() map[string]string {
	env := map[string]string{}
	for _, secret := range w.record.Containment.Secrets {
		env[secret.Name] = secrets.Placeholder(secret.Name)
	}
	maps.Copy(env, w.record.Env)
	return env
}

const maxComposeNames = 64

func checkCompose(req api.CreateRequest) error {
	invalid := func(cause, next string) error { return problem.New(problem.Invalid, "%s", cause).Next("%s", next) }
	all := slices.Concat(req.Compose.Files, req.Compose.Profiles, req.Compose.Services)
	switch {
	case len(all) == 0:
		return nil
	case req.From != "" || req.Rescue != "":
		return invalid("--compose, --profile and --service cannot be used with --from or --rescue", "leave them out; a snapshot has its own services")
	case len(all) > maxComposeNames:
		return invalid("there are too many Compose files, profiles and services", fmt.Sprintf("name at most %d", maxComposeNames))
	}
	for _, file := range req.Compose.Files {
		if !filepath.IsAbs(file) && (req.Repo == "" || !filepath.IsLocal(file)) {
			return invalid(fmt.Sprintf("the Compose file %.200q is not in a repository", file), "give its path within --repo, or its absolute path on the host")
		}
	}
	return nil
}

// composeName is what to call a project that is in no repository.
func composeName(project api.Compose) string {
	if len(project.Files) == 0 {
		return ""
	}
	dir := project.Files[0]
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		dir = filepath.Dir(dir)
	}
	return cmp.Or(names.Slug(filepath.Base(dir)), "project")
}
