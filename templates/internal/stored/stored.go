// Package stored is the form that a pulled or built image has in the store.
package stored

import (
	"context"
	"fmt"
	"path/filepath"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/payload"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

const (
	// revision changes whenever the same layers would give different files.
	revision = "1"

	tarFile    = "root.tar"
	metaFile   = "image.json"
	metaFormat = 1
)

// Meta is all of an image but its files.
type Meta struct {
	Config image.Config      `json:"config"`
	Labels map[string]string `json:"labels,omitempty"`
	// Shell and OnBuild matter to Dockerfiles that start from the image.
	Shell   []string `json:"shell,omitempty"`
	OnBuild []string `json:"on_build,omitempty"`
	// Process is nil for a template, and for an image that was pulled before sbx kept this.
	Process *Process `json:"process,omitempty"`
}

// An Image is a root archive and what goes with it.
type Image struct {
	// Key is what it was made from. The base template has none.
	Key     string
	ID, Tar string
	Meta
}

// Recipe names the image that key stands for.
func Recipe(key string) store.Recipe {
	return store.Recipe{Kind: "image", Inputs: []string{revision, key}, OwnErrors: true}
}

// Find gives an image that is in the store.
func Find(s store.Store, key string) (Image, bool) {
	b, ok := s.Find(Recipe(key))
	if !ok {
		return Image{}, false
	}
	img, err := read(key, b)
	return img, err == nil
}

// Ensure gives the image that key stands for, calling fill if the store lacks it.
func Ensure(ctx context.Context, s store.Store, key, title string, meta Meta, fill func(context.Context, *store.Job, *rootfs.Tree) error) (Image, error) {
	r := Recipe(key)
	r.Title = title
	r.Build = func(ctx context.Context, job *store.Job) error {
		tree := rootfs.New()
		defer tree.Close()
		if err := fill(ctx, job, tree); err != nil {
			return err
		}
		if err := tree.MakeBootable(meta.Config.Workdir); err != nil {
			return problem.New(problem.Invalid, "the WORKDIR of %s cannot be made: %w", title, err).Next("build it with another")
		}
		noticeLargeRun(ctx, tree, title)
		if err := tree.Write(ctx, job.Path(tarFile), "Packing "+title); err != nil {
			return fmt.Errorf("pack %s: %w", title, err)
		}
		return durable.WriteRecord(job.Path(metaFile), metaFormat, meta)
	}
	b, err := s.Ensure(ctx, r)
	if err != nil {
		return Image{}, err
	}
	return read(key, b)
}

func noticeLargeRun(ctx context.Context, tree *rootfs.Tree, title string) {
	var size int64
	if _, run, _ := tree.Resolve("/run", true); run != nil {
		_ = run.Walk("", func(_ string, n *rootfs.Node) error { size += n.Header.Size; return nil })
	}
	if size > payload.MaxRunBytes {
		progress.Notice(ctx, "%s has more than %s in /run, so a workspace gets only the directories and links there", title, units.FormatSize(payload.MaxRunBytes))
	}
}

func read(key string, b store.Build) (Image, error) {
	img := Image{Key: key, ID: b.ID, Tar: b.Path(tarFile)}
	return img, durable.ReadRecord(b.Path(metaFile), metaFormat, &img.Meta)
}

// Of recovers what an [image.Image] leaves out.
func Of(img *image.Image) Image {
	of := Image{ID: img.ID, Tar: img.Tar}
	_ = durable.ReadRecord(filepath.Join(filepath.Dir(img.Tar), metaFile), metaFormat, &of.Meta) // the base template has none
	of.Config, of.Labels = img.Config, img.Labels
	return of
}

// Scratch is the image that has no files.
func Scratch(ctx context.Context, s store.Store) (Image, error) {
	meta := Meta{Config: image.Config{User: "root"}}
	return Ensure(ctx, s, "scratch", "an empty image", meta, func(context.Context, *store.Job, *rootfs.Tree) error { return nil })
}
