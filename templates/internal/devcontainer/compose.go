package devcontainer

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/templates/internal/compose"
)

// readCompose settles which Compose project runs, if any. It is loaded later, since initializeCommand may write its .env.
func (c *Config) readCompose() {
	root, asked := c.doc.root, c.source.Compose
	c.compose = compose.Source{Profiles: asked.Profiles, Services: asked.Services}
	for _, name := range asked.Files {
		if !path.IsAbs(name) {
			name = path.Join(c.localFolder(), name)
		}
		c.compose.Paths = append(c.compose.Paths, path.Clean(name))
	}
	files := root.get("dockerComposeFile")
	if files.empty() {
		return
	}
	for _, n := range files.oneOrMore() {
		p := c.locate(n, n.text())
		c.compose.Paths = append(c.compose.Paths, cmp.Or(p.host, path.Join(c.localFolder(), p.name)))
	}
	if c.compose.Main = root.get("service").text(); c.compose.Main == "" {
		files.refuse("add \"service\", with the name of the one to work in", "needs a service")
	}
	if runs := root.get("runServices").texts(); len(asked.Services) == 0 {
		c.compose.Services = runs
	}
}

// loadCompose gives nil if there is no project. env is what the user sets for every command.
func (c *Config) loadCompose(ctx context.Context, env map[string]string) (*compose.Project, *composeFiles, error) {
	source := c.compose
	if len(source.Paths) == 0 {
		return nil, nil, nil
	}
	files := &composeFiles{config: c}
	for i, name := range c.source.Compose.Files {
		if !path.IsAbs(name) {
			continue
		}
		if info, err := os.Stat(name); err != nil || !info.IsDir() {
			name = filepath.Dir(name)
		}
		dir, err := filepath.EvalSymlinks(name)
		if err != nil {
			return nil, nil, problem.New(problem.NotFound, "there is no Compose file %q", c.source.Compose.Files[i]).Next("check the path")
		}
		source.Paths[i] = path.Join(dir, strings.TrimPrefix(source.Paths[i], filepath.Clean(name)))
		files.named, files.opened = append(files.named, source.Paths[i]), append(files.opened, dir)
	}
	if len(files.named) < len(source.Paths) {
		files.opened = nil
	}
	source.Files, source.Env = files, map[string]string{}
	source.Warn = func(text string) {
		c.notes.warn(text)
		c.report(ctx) // the builds may take minutes
	}
	if c.source.Trust {
		maps.Copy(source.Env, c.source.Env)
	}
	maps.Copy(source.Env, env)
	project, err := compose.Load(ctx, source)
	if err != nil {
		return nil, nil, err
	}
	if target := project.MainBind(c.localFolder()); target != "" {
		c.placeCheckout(target)
	}
	return project, files, nil
}

// placeCheckout moves the checkout to where the main service mounts it.
func (c *Config) placeCheckout(dir string) {
	c.checkout, c.workdir = dir, path.Join(dir, c.project)
	if folder := c.doc.root.get("workspaceFolder").text(); folder != "" {
		c.workdir = path.Clean(folder)
	}
}

func (c *Config) planServices(ctx context.Context, project *compose.Project, files *composeFiles, tools Tools) (*compose.Plan, error) {
	with := compose.Tools{
		Pull: tools.Pull,
		Bind: func(name string) (string, string, error) { return files.bind(ctx, name, tools.Scratch) },
		Build: func(ctx context.Context, asked compose.Build) (_ *image.Image, err error) {
			b := &build{inline: asked.Inline, target: asked.Target, args: asked.Args, images: asked.Images, service: true}
			if b.context, err = files.place(asked.Context); err != nil {
				return nil, err
			}
			if b.dockerfile, err = files.place(asked.Dockerfile); err != nil {
				return nil, err
			}
			return b.run(ctx, tools)
		},
	}
	if c.source.FS != nil {
		with.Checkout, with.CheckoutSource = c.checkout, c.localFolder()
	}
	return project.Plan(ctx, with)
}

// mainService is nil unless the workspace is one of the services.
func mainService(services *compose.Plan) *agentproto.Service {
	if at := slices.IndexFunc(services.Services, func(s agentproto.Service) bool { return s.Root == "" }); at >= 0 {
		return &services.Services[at]
	}
	return nil
}

// addServices completes a plan whose image and settings are known.
func (s *settings) addServices(p *Plan, services *compose.Plan) {
	for _, port := range s.servicePorts {
		published, whyNot := services.Publish(port.service, port.number)
		if whyNot != "" {
			port.at.warn("is not honoured: %s", whyNot)
		} else if !slices.Contains(p.Ports, int(published)) {
			p.Ports = append(p.Ports, int(published))
		}
	}
	for _, port := range services.Published() {
		if !slices.Contains(p.Ports, int(port)) {
			p.Ports = append(p.Ports, int(port))
		}
	}
	if main := mainService(services); main != nil {
		// Its command has the workspace's variables, which hold its own.
		main.Env, main.User = nil, cmp.Or(s.containerUser, main.User)
		if n := s.config.doc.root.get("overrideCommand"); !n.empty() {
			main.Argv = nil
		}
	}
	p.Services, p.roots = services.Services, services.Roots
}
