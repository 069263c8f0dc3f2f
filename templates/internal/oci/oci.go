// Package oci reads container images from registries, OCI layouts and
// `docker save` archives, and flattens them into the store.
package oci

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

const (
	maxLayers = 256
	// maxDocument bounds an index, a manifest or a configuration.
	maxDocument = 4 * units.MiB
	downloads   = 3
)

// A source is an image whose layers have not been read.
type source struct {
	// title names it in messages, and verb says what reading its layers is.
	title, verb string
	config      []byte
	layers      []layer
}

type layer struct {
	size int64
	open func() (io.ReadCloser, error)
}

func malformed(title, format string, args ...any) error {
	return problem.New(problem.Unavailable, "%s is not a usable image: %.300s", title, termtext.Line(fmt.Sprintf(format, args...))).
		Next("check that it is a Linux container image, or get it again")
}

// flatten keys the image by its configuration's digest. That lists the digests
// of the layers, which are checked, so no source can pass for another.
func (src source) flatten(ctx context.Context, s store.Store) (stored.Image, error) {
	config, err := v1.ParseConfigFile(bytes.NewReader(src.config))
	switch {
	case err != nil:
		return stored.Image{}, malformed(src.title, "its configuration is broken: %v", err)
	case cmp.Or(config.OS, "linux") != "linux" || cmp.Or(config.Architecture, runtime.GOARCH) != runtime.GOARCH:
		return stored.Image{}, problem.New(problem.Invalid, "%s is made for %.40q, and this host runs linux/%s", src.title, config.OS+"/"+config.Architecture, runtime.GOARCH).
			Next("choose an image that is made for it")
	case len(src.layers) > maxLayers:
		return stored.Image{}, malformed(src.title, "it has %d layers, and the limit is %d", len(src.layers), maxLayers)
	case len(config.RootFS.DiffIDs) != len(src.layers):
		return stored.Image{}, malformed(src.title, "it has %d layers, and its configuration lists %d", len(src.layers), len(config.RootFS.DiffIDs))
	}
	key := fmt.Sprintf("sha256:%x with its process", sha256.Sum256(src.config))
	return stored.Ensure(ctx, s, key, src.title, metaOf(config.Config), func(ctx context.Context, job *store.Job, tree *rootfs.Tree) error {
		if err := src.fetchLayers(ctx, job, config.RootFS.DiffIDs); err != nil {
			return err
		}
		for i := range src.layers {
			if err := tree.Apply(ctx, job.Temp(strconv.Itoa(i))); err != nil {
				return src.blame(i, err)
			}
		}
		return nil
	})
}

func metaOf(c v1.Config) stored.Meta {
	config := image.Config{User: cmp.Or(c.User, "root")}
	if c.WorkingDir != "" {
		config.Workdir = path.Join("/", c.WorkingDir)
	}
	config.Env = slices.DeleteFunc(c.Env, func(entry string) bool { return strings.Index(entry, "=") < 1 })
	process := &stored.Process{Entrypoint: c.Entrypoint, Cmd: c.Cmd, StopSignal: c.StopSignal}
	for port := range c.ExposedPorts {
		process.Expose(port)
	}
	if h := c.Healthcheck; h != nil {
		process.HealthCheck = &stored.HealthCheck{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
	}
	return stored.Meta{Config: config, Labels: c.Labels, Shell: c.Shell, OnBuild: c.OnBuild, Process: process}
}

func (src source) fetchLayers(ctx context.Context, job *store.Job, digests []v1.Hash) error {
	budget, err := rootfs.BudgetIn(job.Path(""))
	if err != nil {
		return err
	}
	meter := &rootfs.Meter{Step: src.verb + " " + src.title}
	for _, l := range src.layers {
		meter.Total += min(max(l.size, 0), rootfs.MaxBytes)
	}
	budget = budget.Expanding(meter.Total)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(downloads)
	for i, l := range src.layers {
		group.Go(func() error {
			in, err := l.open()
			if err == nil {
				defer in.Close()
				err = cleanLayer(job.Temp(strconv.Itoa(i)), meter.Watch(ctx, in), digests[i], budget)
			}
			return src.blame(i, err)
		})
	}
	return group.Wait()
}

func cleanLayer(dst string, blob io.Reader, want v1.Hash, budget *rootfs.Budget) error {
	archive, _, err := rootfs.Decompress(blob)
	if err != nil {
		return err
	}
	defer archive.Close()
	digest := sha256.New()
	if err := rootfs.Create(dst, func(w io.Writer) error { return rootfs.Clean(w, io.TeeReader(archive, digest), budget) }); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", digest.Sum(nil)) != want.String() {
		return errors.New("its contents do not match its digest")
	}
	return nil
}

func (src source) blame(i int, err error) error {
	if err == nil {
		return nil
	}
	where := fmt.Sprintf("layer %d of %s", i+1, src.title)
	if problem.Is(err, problem.Invalid) { // which the request is not
		return problem.New(problem.Unavailable, "%s: %w", where, err).Next("%s", problem.From(err).Hint)
	}
	if _, system := errors.AsType[syscall.Errno](err); system || problem.From(err).Code != problem.Internal {
		return fmt.Errorf("%s: %w", where, err)
	}
	return problem.New(problem.Unavailable, "%s is corrupt or cut short: %.300s", where, termtext.Line(err.Error())).
		Next("try again; if it fails the same way, push or save the image again")
}
