package build

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

const (
	// revision changes whenever the same step would give a different layer.
	revision  = "2"
	layerFile = "layer.tar"
)

// A stage is an image in the making.
type stage struct {
	*builder
	baseName string
	base     stored.Image
	// archives are the base's and then each layer's. id covers their contents.
	archives []string
	id       string
	meta     stored.Meta
	args     map[string]string
	// hasCmd says that the stage has a CMD of its own.
	hasCmd bool

	// The tree and the guest are made when a step first misses the cache, and
	// hold the first inTree and inGuest of the archives.
	tree            *rootfs.Tree
	guest           Guest
	inTree, inGuest int
	// noted says that the guest knows the state of its files.
	noted bool
}

func (s *stage) child() *stage {
	meta := s.meta
	meta.Config.Env, meta.Labels, meta.OnBuild = slices.Clone(meta.Config.Env), maps.Clone(meta.Labels), nil
	args := map[string]string{}
	maps.Copy(args, s.args)
	return &stage{builder: s.builder, baseName: s.baseName, base: s.base, archives: slices.Clone(s.archives), id: s.id, meta: meta, args: args}
}

// files gives the stage's tree as it is now.
func (s *stage) files(ctx context.Context) (*rootfs.Tree, error) {
	if s.tree == nil {
		s.tree = rootfs.New()
		s.cleanUp = append(s.cleanUp, s.tree.Close)
	}
	err := applyAll(ctx, s.tree, s.archives[s.inTree:])
	s.inTree = len(s.archives)
	return s.tree, err
}

func applyAll(ctx context.Context, tree *rootfs.Tree, archives []string) error {
	for _, archive := range archives {
		if err := tree.Apply(ctx, archive); err != nil {
			return err
		}
	}
	return nil
}

// addLayer takes a step from the cache, or has write make it. The inputs and
// the files so far must be all that write depends on.
func (s *stage) addLayer(ctx context.Context, in dockerfile.Instruction, inputs []string, write func(*store.Job, io.Writer) error) error {
	step := stepName(in)
	recipe := store.Recipe{
		Kind: "step", Inputs: append([]string{revision, s.id, in.Verb}, inputs...), Title: step, OwnErrors: true,
		Build: func(ctx context.Context, job *store.Job) error {
			progress.Step(ctx, "%s", step)
			return rootfs.Create(job.Path(layerFile), func(w io.Writer) error { return write(job, w) })
		},
	}
	ensure := s.Store.Ensure
	if s.NoCache {
		ensure = s.Store.Rebuild
	}
	layer, err := ensure(ctx, recipe)
	if err != nil {
		return at(in, err)
	}
	// The key is part of it, so only builds that took the same steps ever share
	// a layer, and what those steps left in a guest's memory goes nowhere else.
	s.id = store.Digest(append(recipe.Inputs, layer.ID)...)
	s.archives = append(s.archives, layer.Path(layerFile))
	return nil
}

func stepName(in dockerfile.Instruction) string {
	text := strings.Join(strings.Fields(in.Text), " ")
	if in.Verb == "ADD" && strings.Contains(text, "://") {
		text = "ADD" // the address may hold a token
	}
	return fmt.Sprintf("%s: %s", in.Where, termtext.Line(fmt.Sprintf("%.70s", text)))
}

// at gives an error its line, unless it has one.
func at(in dockerfile.Instruction, err error) error {
	if err == nil || strings.HasPrefix(err.Error(), in.Where+":") || problem.Is(err, problem.Canceled) {
		return err
	}
	return fmt.Errorf("%s: %w", in.Where, err)
}
