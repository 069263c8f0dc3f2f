package templates

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"sbx/internal/base/progress"
	"sbx/templates/internal/apt"
	"sbx/templates/internal/build"
	"sbx/templates/internal/debian"
	"sbx/templates/internal/kernel"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// kernelFetcher uses the host's apt where it can, and otherwise that of Debian's image.
func (b Builder) kernelFetcher() kernel.Fetcher {
	return func(ctx context.Context, job *store.Job) (root, release string, err error) {
		lack := apt.CheckHost()
		if lack == nil || b.StartWithoutKernel == nil {
			return kernel.FetchOnHost(ctx, job)
		}
		files, err := debian.Files()
		if err != nil {
			return "", "", err
		}
		progress.Notice(ctx, "the guest kernel is downloaded by a temporary workspace of the image %s, because %v", debian.Image(), lack)
		plain := Builder{Cache: b.Cache, Start: b.StartWithoutKernel}
		spec := plain.spec(Dockerfile{Name: namespace + "kernel", Text: []byte(debian.KernelDockerfile(kernel.Metapackage)), NoCache: true}, "the guest kernel", false)
		spec.Files, spec.Quiet = files, true
		img, err := build.Run(ctx, spec)
		if err != nil {
			return "", "", err
		}
		root = job.Temp("root")
		release, err = extractKernel(ctx, img, root)
		return root, release, errors.Join(err, b.store().Delete(stored.Recipe(img.Key)))
	}
}

// extractKernel writes only regular files, so that no link of a guest's making is ever on the host.
func extractKernel(ctx context.Context, img stored.Image, root string) (release string, err error) {
	tree := rootfs.New()
	defer tree.Close()
	if err := tree.Apply(ctx, img.Tar); err != nil {
		return "", err
	}
	_, top, _ := tree.Resolve("/", true)
	_, modules, _ := tree.Resolve("/lib/modules", true)
	if modules == nil || len(modules.Names()) != 1 {
		return "", fmt.Errorf("the package %s does not hold one kernel", kernel.Metapackage)
	}
	return modules.Names()[0], top.Walk(root, func(name string, n *rootfs.Node) error {
		if n.Header.Typeflag != tar.TypeReg {
			return nil
		}
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			return err
		}
		return rootfs.Create(name, n.CopyTo)
	})
}
