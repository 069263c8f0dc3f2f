package templates

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/hostnet"
	"sbx/templates/internal/build"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
	"sbx/templates/internal/tools"
)

// A Tool is a toolchain or another package of conda-forge, and which of its versions will do.
type Tool = tools.Tool

// ParseTool reads NAME or NAME@VERSION.
func ParseTool(text string) (Tool, error) { return tools.Parse(text) }

// DetectTools gives the tools that a project's files ask for, and a complaint for each thing in them that cannot be used.
func DetectTools(tree fs.FS) (found []Tool, complaints []string) { return tools.Detect(tree) }

// ToolsIn names the tools of an image that [Builder.AddTools] gave.
func ToolsIn(config image.Config) []string { return tools.Listed(config.Env) }

// AddTools gives img with the tools in it, and config with them on its PATH, the
// first of them first. They belong to config's user. Once that image is made, it
// reads a few small records and starts no process.
func (b Builder) AddTools(ctx context.Context, img *image.Image, config image.Config, wanted []Tool) (*image.Image, image.Config, error) {
	from := stored.Of(img)
	survey, err := tools.Look(ctx, b.store(), from, config.User)
	if err != nil {
		return nil, config, err
	}
	layers, err := b.toolLayers(ctx, wanted, survey.Glibc)
	if err != nil || len(layers) == 0 {
		return img, config, err
	}
	var added []Tool
	inputs := []string{"tools", from.ID, fmt.Sprint(survey)}
	for _, layer := range layers {
		added, inputs = append(added, layer.Tool), append(inputs, layer.ID())
	}
	meta, imagePath := from.Meta, tools.ImagePath(from.Config.Env)
	meta.Config.Env = tools.Environment(meta.Config.Env, imagePath, survey.Home, added)
	config.Env = tools.Environment(config.Env, imagePath, survey.Home, added)
	key := store.Digest(slices.Concat(inputs, meta.Config.Env)...)
	made, err := stored.Ensure(ctx, b.store(), key, "the image with its tools", meta, func(ctx context.Context, _ *store.Job, tree *rootfs.Tree) error {
		if err := tree.Apply(ctx, from.Tar); err != nil {
			return err
		}
		for _, layer := range layers {
			if err := layer.Lay(ctx, tree, survey); err != nil {
				return err
			}
		}
		return tools.ExtendSudo(tree, added)
	})
	if err != nil {
		return nil, config, err
	}
	return b.newImage(made), config, nil
}

func (b Builder) toolLayers(ctx context.Context, wanted []Tool, glibc string) (layers []tools.Layer, err error) {
	for _, t := range wanted {
		var layer tools.Layer
		if glibc == "" {
			err = problem.New(problem.Invalid, "%s needs an image with glibc 2.17 or later, which one such as Alpine lacks", t).
				Next("use an image that is based on Debian, Ubuntu or Fedora, or --tool none")
		} else {
			layer, err = tools.Get(ctx, b.store(), t, glibc, b.startManager)
		}
		switch {
		case err == nil:
			layers = append(layers, layer)
		// A version manager has plugins for things that conda-forge lacks, or calls otherwise.
		case ctx.Err() == nil && (t.Optional || t.File != "" && errors.Is(err, tools.ErrUnknown)):
			progress.Notice(ctx, "%s is left out: %v", t, err)
		default:
			return nil, err
		}
	}
	return layers, nil
}

// startManager gives a guest that can install tools.
func (b Builder) startManager(ctx context.Context) (build.Guest, error) {
	const name = "package manager"
	dockerfile, files := tools.Manager()
	spec := b.spec(Dockerfile{Name: "the " + name, Text: dockerfile}, "the "+name, false)
	spec.Files, spec.Quiet = files, true
	// Where it comes from is the user's choice, whoever asks for it.
	img, err := build.Run(hostnet.ForStranger(ctx, false), spec)
	if err != nil {
		return nil, err
	}
	return spec.Start(ctx, name, img)
}
