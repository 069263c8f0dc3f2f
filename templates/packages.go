package templates

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"sbx/internal/base/image"
	"sbx/templates/internal/build"
	"sbx/templates/internal/stored"
	"sbx/templates/internal/tools"
)

//go:embed packages.sh
var packagesScript []byte

// AddPackages gives img, which goes by name, with packages of its own distribution
// installed. Each value of ifMissing is a package that is installed only if the
// image lacks its key, which is a path or the name of a program.
func (b Builder) AddPackages(ctx context.Context, name string, img *image.Image, packages []string, ifMissing map[string]string) (*image.Image, error) {
	from := stored.Of(img)
	from.OnBuild = nil
	packages = slices.Clone(packages)
	if len(ifMissing) > 0 {
		survey, err := tools.Look(ctx, b.store(), from, "", slices.Sorted(maps.Keys(ifMissing))...)
		if err != nil {
			return nil, err
		}
		for _, file := range survey.Lacks {
			packages = append(packages, ifMissing[file])
		}
	}
	if len(packages) == 0 {
		return img, nil
	}
	slices.Sort(packages)
	argv, err := json.Marshal(append([]string{"/bin/sh", "/run/sbx/packages.sh"}, slices.Compact(packages)...))
	if err != nil {
		return nil, err
	}
	text := fmt.Appendf(nil, "FROM image\nUSER root\nRUN --mount=target=/run/sbx %s\n", argv)
	spec := b.spec(Dockerfile{Name: "packages", Text: text}, "the image with your packages", false)
	spec.Files, spec.Quiet = map[string][]byte{"packages.sh": packagesScript}, true
	spec.Resolve = func(context.Context, string) (stored.Image, error) { return from, nil }
	start := spec.Start
	spec.Start = func(ctx context.Context, _ string, img stored.Image) (build.Guest, error) {
		return start(ctx, name, img)
	}
	made, err := build.Run(ctx, spec)
	if err != nil {
		return nil, err
	}
	made.Config = img.Config
	return b.newImage(made), nil
}
