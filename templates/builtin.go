package templates

import (
	"context"
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sbx/internal/base/progress"
	"sbx/internal/sys/hostnet"
	"sbx/templates/internal/build"
	"sbx/templates/internal/debian"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
	"sbx/templates/internal/tools"
)

// contexts has a directory for each built-in template but the default, with its Dockerfile.
//
//go:embed builtin
var contexts embed.FS

type builtIn struct{ name, holds string }

func builtIns() []builtIn {
	return []builtIn{
		{Default, "Debian 12 with git, curl and sudo"},
		{"debian13", "the same on Debian 13"},
		{"go", "Go, gcc and make"},
		{"node", "Node.js, npm and a C++ compiler"},
		{"python", "Python 3 with pip, and a C compiler"},
		{"browser", "headless Chromium for Playwright"},
		{"docker", "Docker"},
		{"e2b-base", "Python 3 and Node.js, for the user that E2B has"},
		{"code-interpreter-v1", "Jupyter kernels for Python, JavaScript and bash"},
		{"code-interpreter-full", "the same, and for R and Java"},
		{"desktop", "XFCE and Chromium, for sbx desktop"},
	}
}

func isBuiltIn(name string) bool {
	return slices.ContainsFunc(builtIns(), func(t builtIn) bool { return t.name == name })
}

// isEveryones is false for a template that the user built before a built-in one took its name. Theirs keeps it.
func isEveryones(s store.Store, name string) bool {
	_, _, own := catalog{s}.find(kindBuilt, name)
	return isBuiltIn(name) && !own
}

func baseImage(root store.Build) stored.Image {
	return stored.Image{ID: root.ID, Tar: root.Path(debian.TarFile), Meta: stored.Meta{Config: debian.Config()}}
}

// findBase gives the default template if it is built, in either way.
func findBase(s store.Store) (stored.Image, bool) {
	if root, ok := s.Find(debian.Recipe()); ok {
		return baseImage(root), true
	}
	e, img, ok := catalog{s}.find(kindBuiltIn, Default)
	return img, ok && e.Stamp == store.Digest(debian.Stamp()...)
}

func (b Builder) base(ctx context.Context) (stored.Image, error) {
	if img, ok := findBase(b.store()); ok {
		return img, nil
	}
	ctx = hostnet.ForStranger(ctx, false) // its source is the user's choice, whoever asks for it
	lack := debian.Check(ctx)
	if lack == nil || b.Start == nil {
		root, err := b.store().Ensure(ctx, debian.Recipe())
		return baseImage(root), err
	}
	if err := debian.CheckImage(); err != nil {
		return stored.Image{}, err
	}
	files, err := debian.Files()
	if err != nil {
		return stored.Image{}, err
	}
	progress.Notice(ctx, "the base template is made from the image %s, because mmdebstrap cannot be used: %v", debian.Image(), lack)
	files["Dockerfile"] = []byte(debian.Dockerfile())
	return b.buildBuiltIn(ctx, Default, store.Digest(debian.Stamp()...), files)
}

// contextOf gives the files of a built-in template, and the stamp of its build on a base.
func contextOf(name string, base stored.Image) (map[string][]byte, string) {
	files, inputs := store.Embedded(contexts, "builtin/"+name)
	first, _, _ := strings.Cut(string(files["Dockerfile"]), "\n")
	if parent, derived := strings.CutPrefix(first, "FROM "+namespace); derived && parent != Default {
		_, stamp := contextOf(parent, base)
		inputs = append(inputs, stamp)
	}
	return files, store.Digest(append([]string{base.ID}, inputs...)...)
}

func (b Builder) builtIn(ctx context.Context, name string) (stored.Image, error) {
	base, err := b.base(ctx)
	if err != nil {
		return stored.Image{}, err
	}
	files, want := contextOf(name, base)
	if e, img, ok := (catalog{b.store()}).find(kindBuiltIn, name); ok && e.Stamp == want {
		return img, nil
	}
	// The host's settings for pip come along, but a change of them is no reason to build again.
	_, settings := tools.Manager()
	maps.Copy(files, settings)
	return b.buildBuiltIn(ctx, name, want, files)
}

func (b Builder) buildBuiltIn(ctx context.Context, name, stamp string, files map[string][]byte) (stored.Image, error) {
	spec := b.spec(Dockerfile{Name: namespace + name, Text: files["Dockerfile"]}, "the "+name+" template", false)
	held, err := b.store().Lock(ctx, store.Recipe{Kind: "template", Inputs: []string{name}, Title: spec.Title})
	if err != nil {
		return stored.Image{}, err
	}
	defer held.Close()
	if e, img, ok := (catalog{b.store()}).find(kindBuiltIn, name); ok && e.Stamp == stamp {
		return img, nil
	}
	// Whoever removed the template wants newer packages, and not the step that installed the old.
	spec.Files, spec.NoCache, spec.Quiet = files, true, true
	img, err := build.Run(ctx, spec)
	if err != nil {
		return img, fmt.Errorf("build %s: %w", spec.Title, err)
	}
	return img, catalog{b.store()}.put(kindBuiltIn, name, stamp, img)
}
