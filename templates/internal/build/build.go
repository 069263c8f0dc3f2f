// Package build carries out a Dockerfile. Each instruction that changes files
// makes one layer in the store, under a key that covers all that it could see.
// Only RUN and downloads need a guest; the rest is done on trees in memory.
package build

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/api"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// A Guest is a workspace that exists for one stage of one build.
type Guest interface {
	// Run gives the command's exit code. stdout and stderr are never written at the same time.
	Run(ctx context.Context, command api.ExecRequest, stdin io.Reader, stdout, stderr io.Writer) (int, error)
	Close()
}

// A Spec is one build.
type Spec struct {
	Store store.Store
	// Title names the result in messages, and Name the Dockerfile.
	Title, Name string
	Dockerfile  []byte
	// Context is a host directory, or empty. Files are added to it.
	Context string
	Files   map[string][]byte
	// Ignore replaces the context's .dockerignore, unless it is nil.
	Ignore []byte
	Target string
	Args   map[string]string
	// Labels are laid over those of the result.
	Labels map[string]string
	// NoCache makes every step again.
	NoCache bool
	// Quiet keeps what the steps print to their logs.
	Quiet bool
	// Service says that the image's own program will be run.
	Service bool

	// Resolve gives the image that FROM or COPY --from names.
	Resolve func(ctx context.Context, name string) (stored.Image, error)
	// Start boots an image that Resolve gave for name.
	Start func(ctx context.Context, name string, img stored.Image) (Guest, error)
	// Network is equal for guests that can reach the same things.
	Network string
}

type builder struct {
	Spec
	file *dockerfile.File
	// globals are the arguments that FROM sees.
	globals map[string]string
	// stages and images are those that have been needed so far. A nil stage is under way.
	stages  map[int]*stage
	images  map[string]*stage
	context *rootfs.Tree
	cleanUp []func()
}

// Run builds the target stage and those that it needs.
func Run(ctx context.Context, spec Spec) (stored.Image, error) {
	file, err := dockerfile.Parse(spec.Name, spec.Dockerfile)
	if err != nil {
		return stored.Image{}, err
	}
	b := &builder{Spec: spec, file: file, stages: map[int]*stage{}, images: map[string]*stage{}}
	defer func() {
		for _, undo := range b.cleanUp {
			undo()
		}
	}()
	target, err := b.target()
	if err != nil {
		return stored.Image{}, err
	}
	b.globals = predefinedArgs(cmp.Or(file.Stages[target].Name, "default"))
	for _, in := range file.Args {
		if err := b.declare(in, b.globals, func() map[string]string { return b.globals }); err != nil {
			return stored.Image{}, err
		}
	}
	b.noticeUnused(ctx, target)
	s, err := b.stage(ctx, target)
	if err != nil {
		return stored.Image{}, err
	}
	if len(b.Labels) > 0 {
		labels := map[string]string{}
		maps.Copy(labels, s.meta.Labels)
		maps.Copy(labels, b.Labels)
		s.meta.Labels = labels
	}
	meta, err := json.Marshal(s.meta)
	if err != nil {
		return stored.Image{}, err
	}
	return stored.Ensure(ctx, b.Store, store.Digest(s.id, string(meta)), b.Title, s.meta, func(ctx context.Context, _ *store.Job, tree *rootfs.Tree) error {
		return applyAll(ctx, tree, s.archives)
	})
}

func predefinedArgs(target string) map[string]string {
	args := map[string]string{"TARGETSTAGE": target}
	for name, value := range map[string]string{"PLATFORM": "linux/" + runtime.GOARCH, "OS": "linux", "OSVERSION": "", "ARCH": runtime.GOARCH, "VARIANT": ""} {
		args["BUILD"+name], args["TARGET"+name] = value, value
	}
	return args
}

func (b *builder) target() (int, error) {
	if b.Target == "" {
		return len(b.file.Stages) - 1, nil
	}
	if i := b.file.Find(b.Target); i >= 0 {
		return i, nil
	}
	refusal := problem.New(problem.NotFound, "%s has no stage %q", b.Name, b.Target).Next("name a stage with FROM IMAGE AS NAME")
	var names []string
	for _, s := range b.file.Stages {
		if s.Name != "" {
			names = append(names, s.Name)
			refusal.Hint = "use one of: " + strings.Join(names, ", ")
		}
	}
	return 0, refusal
}

// noticeUnused names what has no effect, such as a misspelt argument, which would otherwise build with the default.
func (b *builder) noticeUnused(ctx context.Context, target int) {
	if syntax := b.file.Syntax; syntax != "" && !strings.Contains(syntax, "docker/dockerfile") {
		progress.Notice(ctx, "%s asks for the syntax %.100q, and is read as a plain Dockerfile", b.Name, syntax)
	}
	var idle []string
	for _, in := range b.file.Stages[target].Steps {
		if slices.Contains([]string{"CMD", "ENTRYPOINT", "EXPOSE", "HEALTHCHECK", "STOPSIGNAL", "VOLUME"}, in.Verb) {
			idle = append(idle, in.Verb+" at "+in.Where)
		}
	}
	if len(idle) > 0 && !b.Service {
		progress.Notice(ctx, "a workspace makes no use of %.400s; --on-start starts a program", strings.Join(idle, ", "))
	}
	unused := maps.Clone(b.Args)
	all := b.file.Args
	for _, s := range b.file.Stages {
		all = slices.Concat(all, s.Steps)
	}
	for _, in := range all {
		if declared, ok := in.Command.(*instructions.ArgCommand); ok {
			for _, arg := range declared.Args {
				delete(unused, arg.Key)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unused)) {
		progress.Notice(ctx, "%s has no ARG %s, so that value is not used", b.Name, name)
	}
}

func (b *builder) stage(ctx context.Context, i int) (*stage, error) {
	plan := b.file.Stages[i]
	if s, begun := b.stages[i]; begun && s == nil {
		return nil, plan.From.Fault("this stage needs itself")
	} else if begun {
		return s, nil
	}
	b.stages[i] = nil
	parent, err := b.parent(ctx, i)
	if err != nil {
		return nil, err
	}
	s := parent.child()
	defer s.stopGuest()
	steps := plan.Steps
	if len(parent.meta.OnBuild) > 0 {
		triggers, err := dockerfile.Instructions(plan.From.Where+": ONBUILD", strings.Join(parent.meta.OnBuild, "\n"))
		if err != nil {
			return nil, err
		}
		steps = slices.Concat(triggers, steps)
	}
	for _, in := range steps {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if err := s.carryOut(ctx, in); err != nil {
			return nil, at(in, err)
		}
	}
	b.stages[i] = s
	return s, nil
}

// parent gives what a stage's FROM names. Only an earlier stage counts, so
// FROM node AS node means the image.
func (b *builder) parent(ctx context.Context, i int) (*stage, error) {
	plan, from := b.file.Stages[i], b.file.Stages[i].From
	name, err := from.Word(plan.BaseName, b.globals)
	if err != nil {
		return nil, err
	}
	if name == "" {
		return nil, from.Fault("%s is empty", plan.BaseName).Next("give it a value with an ARG before the first FROM")
	}
	platform, err := from.Word(plan.Platform, b.globals)
	if err != nil {
		return nil, err
	}
	if here := "linux/" + runtime.GOARCH; platform != "" && platform != "linux" && !strings.HasPrefix(platform+"/", here+"/") {
		return nil, from.Fault("this host runs %s, not %s", here, platform).Next("leave out --platform")
	}
	if earlier := b.file.Find(name); earlier >= 0 && earlier < i {
		return b.stage(ctx, earlier)
	}
	return b.image(ctx, from, name)
}

// source gives what --from names: a stage by name or by number, or an image.
func (b *builder) source(ctx context.Context, in dockerfile.Instruction, name string) (*stage, error) {
	i, err := strconv.Atoi(name)
	if err != nil {
		if i = b.file.Find(name); i < 0 {
			return b.image(ctx, in, name)
		}
	}
	if i < 0 || i >= len(b.file.Stages) {
		return nil, in.Fault("there is no stage %d", i)
	}
	return b.stage(ctx, i)
}

func (b *builder) image(ctx context.Context, in dockerfile.Instruction, name string) (*stage, error) {
	if s := b.images[name]; s != nil {
		return s, nil
	}
	var img stored.Image
	var err error
	if name == "scratch" {
		img, err = stored.Scratch(ctx, b.Store)
	} else {
		img, err = b.Resolve(ctx, name)
	}
	if err != nil {
		return nil, at(in, err)
	}
	b.images[name] = &stage{builder: b, baseName: name, base: img, id: img.ID, archives: []string{img.Tar}, meta: img.Meta}
	return b.images[name], nil
}
