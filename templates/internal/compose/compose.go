// Package compose reads a Compose project, and turns it into what the agent needs to run its
// services in one workspace. The project is untrusted: it reads only what its [Source] gives it.
package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
)

const maxServices = 64

// Files are the ones that a project may name, by absolute paths.
type Files interface {
	// Read gives a file as text, or a problem whose code is NotFound.
	Read(name string) (string, error)
	IsDir(name string) bool
	// Title is what the user knows a file as.
	Title(name string) string
}

// A Source says what to load.
type Source struct {
	Files Files
	// Paths are laid over one another. A directory stands for the usual files in it.
	Paths              []string
	Profiles, Services []string
	// Main is the service that is the workspace itself, if there is one.
	Main string
	// Env is for interpolation, and wins over the project's .env.
	Env  map[string]string
	Warn func(string)
}

// A Project has the services that are to run.
type Project struct {
	source  Source
	model   *types.Project
	mirror  *mirror
	ordered []types.ServiceConfig
}

// Load reads a project. It builds and fetches nothing.
func Load(ctx context.Context, source Source) (*Project, error) {
	files, err := source.find()
	if err != nil {
		return nil, err
	}
	dir := path.Dir(files[0])
	env, err := source.environment(dir)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "sbx-compose")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(root)
	m := &mirror{root: root, files: source.Files, env: env, copied: map[string]bool{}, places: map[string][]place{}, includedEnv: map[string]string{}}
	details := types.ConfigDetails{WorkingDir: m.root + dir, Environment: env}
	for _, file := range files {
		if err := m.addComposeFile(file, dir); err != nil {
			return nil, err
		}
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: m.root + file})
	}
	p := &Project{source: source, mirror: m}
	if p.model, err = p.load(ctx, details); err != nil {
		return nil, p.explain(err, files[0])
	}
	for _, w := range m.warnings {
		_, set := m.includedEnv[w.variable]
		if _, idle := p.model.DisabledServices[w.service]; !idle && !set {
			source.Warn(w.text)
		}
	}
	return p, p.order()
}

// find also tells of an override file that is passed over, as `docker compose -f` would do in silence.
func (s Source) find() (files []string, _ error) {
	firstOf := func(dir string, names ...string) string {
		for _, name := range names {
			if _, err := s.Files.Read(path.Join(dir, name)); !problem.Is(err, problem.NotFound) {
				return path.Join(dir, name)
			}
		}
		return ""
	}
	usual := []string{"compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"}
	overrideIn := func(dir string) string {
		return firstOf(dir, "compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml")
	}
	for _, name := range s.Paths {
		if !s.Files.IsDir(name) {
			files = append(files, name)
			continue
		}
		file := firstOf(name, usual...)
		if file == "" {
			return nil, problem.New(problem.NotFound, "the directory %s has no compose.yaml or docker-compose.yml", s.Files.Title(name)).Next("name the file, and check that it is committed")
		}
		files = append(files, file)
		if override := overrideIn(name); override != "" {
			files = append(files, override)
		}
	}
	if only := files[0]; s.Main == "" && len(files) == 1 && slices.Contains(usual, path.Base(only)) {
		if override := overrideIn(path.Dir(only)); override != "" {
			s.Warn(s.Files.Title(override) + " is not used: name it with a second --compose, or name the directory")
		}
	}
	return files, nil
}

func (s Source) environment(dir string) (types.Mapping, error) {
	env := types.Mapping{}
	maps.Copy(env, s.Env)
	env["PWD"] = dir
	fromFile, err := s.readEnvFile(path.Join(dir, ".env"), env.Resolve)
	if err != nil && !problem.Is(err, problem.NotFound) {
		return nil, err
	}
	return env.Merge(fromFile), nil
}

func (s Source) readEnvFile(name string, lookup dotenv.LookupFn) (map[string]string, error) {
	text, err := s.Files.Read(name)
	if err != nil {
		return nil, err
	}
	env, err := dotenv.UnmarshalWithLookup(text, lookup)
	if err != nil {
		return nil, problem.New(problem.Invalid, "%s: %.200s", s.Files.Title(name), termtext.Line(err.Error())).Next("write a NAME=VALUE on each line")
	}
	return env, nil
}

func (p *Project) load(ctx context.Context, details types.ConfigDetails) (model *types.Project, err error) {
	// The library asserts types in what it has not yet validated.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a value has the wrong type: %v", cause)
		}
	}()
	profiles := p.source.Profiles
	if len(profiles) == 0 {
		profiles = strings.FieldsFunc(details.Environment["COMPOSE_PROFILES"], func(r rune) bool { return r == ',' || r == ' ' })
	}
	model, err = loader.LoadWithContext(ctx, details, func(o *loader.Options) {
		name := loader.NormalizeProjectName(cmp.Or(details.Environment["COMPOSE_PROJECT_NAME"], path.Base(details.WorkingDir)))
		o.SetProjectName(cmp.Or(name, "project"), false)
		o.Profiles, o.ResourceLoaders, o.Interpolate.Substitute = profiles, []loader.ResourceLoader{p.mirror}, substitute
		// Both would read the host's files.
		o.SkipResolveEnvironment, o.SkipResolveLabels = true, true
	})
	if err != nil {
		return nil, err
	}
	all := model.AllServices()
	for _, profile := range p.source.Profiles {
		if profile != "*" && !slices.Contains(all.GetProfiles(), profile) {
			p.source.Warn(fmt.Sprintf("no service has the profile %.80q", profile))
		}
	}
	chosen := slices.Clone(p.source.Services)
	if len(chosen) == 0 {
		chosen = model.ServiceNames()
	}
	if p.source.Main != "" {
		chosen = append(chosen, p.source.Main)
	}
	for _, name := range chosen {
		if _, known := all[name]; !known {
			return nil, problem.New(problem.NotFound, "the Compose project has no service %.80q", name).Next("use one of: %.400s", strings.Join(slices.Sorted(maps.Keys(all)), ", "))
		}
	}
	if len(chosen) == 0 {
		return nil, problem.New(problem.Invalid, "the Compose project has no service to run").Next("add one, or name a profile with --profile")
	}
	// A service that is named brings its profiles with it. WithServicesEnabled would do that, and read env files from the host.
	for _, name := range chosen {
		if _, enabled := model.Services[name]; !enabled {
			profiles = append(profiles, all[name].Profiles...)
		}
	}
	if model, err = model.WithProfiles(profiles); err != nil {
		return nil, err
	}
	return model.WithSelectedServices(chosen)
}

// explain puts the line in front of the library's words, where they name a key.
func (p *Project) explain(err error, file string) error {
	if known, ok := errors.AsType[*problem.Error](err); ok {
		return known
	}
	text := termtext.Line(strings.ReplaceAll(err.Error(), "\n", "; "))
	text = regexp.MustCompile(`^validating \S+: `).ReplaceAllString(text, "")
	text = strings.ReplaceAll(text, p.mirror.root, "")
	where := p.source.Files.Title(file)
	key := regexp.MustCompile(`services(\.[\w-]+)+`).FindString(text)
	if quoted := regexp.MustCompile(`service "([\w.-]+)"`).FindStringSubmatch(text); key == "" && quoted != nil {
		key = "services." + quoted[1]
	}
	if key != "" {
		where = cmp.Or(p.mirror.where(key, ""), where)
	}
	next := "mend the file"
	if strings.Contains(text, "required variable") {
		next = "set it with --env or in a committed .env, or pass --trust to use this shell's variables and the host's .env"
	}
	return problem.New(problem.Invalid, "%s: %.600s", where, text).Next("%s", next)
}

// order puts each service after those that it depends on. The library has refused any cycle.
func (p *Project) order() error {
	if n := len(p.model.Services); n > maxServices {
		return problem.New(problem.Invalid, "the Compose project has %d services, and the limit is %d", n, maxServices).Next("choose some with --service")
	}
	seen := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		s, runs := p.model.Services[name]
		if !runs || seen[name] {
			return
		}
		seen[name] = true
		for _, needed := range slices.Sorted(maps.Keys(s.DependsOn)) {
			visit(needed)
		}
		if s.GetScale() > 0 || name == p.source.Main {
			p.ordered = append(p.ordered, s)
		}
	}
	for _, name := range p.model.ServiceNames() {
		// It becomes the name of a directory, and of a host.
		if !plainName(name) {
			return problem.New(problem.Invalid, "%.80q cannot name a service", name).Next("use up to 63 letters, digits, dots, hyphens and underscores, starting with a letter or digit")
		}
		visit(name)
	}
	return nil
}

func plainName(name string) bool {
	return regexp.MustCompile(`^[a-zA-Z0-9_][\w.-]{0,62}$`).MatchString(name)
}

func (p *Project) runs(name string) bool {
	return slices.ContainsFunc(p.ordered, func(s types.ServiceConfig) bool { return s.Name == name })
}

// describe words something about a key of a service. item picks an entry of a list by a part of its text.
func (p *Project) describe(s types.ServiceConfig, key, item, format string, args ...any) string {
	key = "services." + s.Name + "." + key
	return fmt.Sprintf("%s: %s %s", cmp.Or(p.mirror.where(key, item), "the Compose project"), key, fmt.Sprintf(format, args...))
}

func (p *Project) warn(s types.ServiceConfig, key, item, format string, args ...any) {
	p.source.Warn(p.describe(s, key, item, format, args...))
}

func (p *Project) fault(s types.ServiceConfig, key, item, format string, args ...any) *problem.Error {
	return problem.New(problem.Invalid, "%s", p.describe(s, key, item, format, args...)).Next("mend that line")
}
