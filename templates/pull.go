package templates

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/image"
	"sbx/internal/base/imageref"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/templates/internal/oci"
	"sbx/templates/internal/registry"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// checkLimit is how long a registry may take to say whether a cached image is current.
const checkLimit = 5 * time.Second

// Pull gives an image from a registry. It never reads a file that ref names,
// so ref may come from an untrusted repository.
func (b Builder) Pull(ctx context.Context, ref string) (*image.Image, error) {
	img, err := pull(ctx, b.store(), ref)
	if err != nil {
		return nil, err
	}
	return b.newImage(img), nil
}

func pull(ctx context.Context, s store.Store, text string) (stored.Image, error) {
	ref, err := registry.Parse(text)
	if err != nil {
		return stored.Image{}, err
	}
	known, cached, ok := catalog{s}.find(kindImage, text)
	// An older copy does not say what a service is to run, and serves only if the registry does not answer.
	whole := ok && cached.Process != nil
	if whole && strings.Contains(text, "@") {
		return cached, nil
	}
	remote, err := oci.NewRemote(ctx, ref)
	if err != nil {
		return stored.Image{}, err
	}
	progress.Step(ctx, "Looking up %s", text)
	if ok {
		brief, cancel := timeouts.Within(ctx, checkLimit)
		digest, err := remote.Digest(brief)
		cancel()
		if problem.Is(err, problem.Unavailable) && ctx.Err() == nil {
			progress.Notice(ctx, "using the copy of %s that was pulled on %s: %v", text, known.CreatedAt.Format(time.DateOnly), err)
			return cached, nil
		}
		if err == nil && digest == known.Stamp && whole {
			return cached, nil
		}
	}
	img, digest, err := remote.Pull(ctx, s)
	if err != nil {
		return img, err
	}
	return img, catalog{s}.put(kindImage, text, digest, img)
}

// Load gives an image from an OCI layout or an archive on the host. ref is an
// absolute PATH, or PATH:NAME to choose among several.
func (b Builder) Load(ctx context.Context, ref string) (*image.Image, error) {
	s := b.store()
	file, tag := imageref.Split(ref)
	info, err := os.Stat(file)
	if err != nil {
		return nil, problem.New(problem.NotFound, "there is no image at %s", ref).Next("name an OCI layout, or an archive from `docker save`")
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, problem.New(problem.Invalid, "%s is neither a file nor a directory", file).Next("save the image to a file first")
	}
	// A compressed archive has to be unpacked just to see what it holds.
	var st unix.Stat_t
	if err := unix.Stat(file, &st); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	stamp := fmt.Sprint(st.Ino, st.Size, st.Mtim, st.Ctim)
	known, img, ok := catalog{s}.find(kindImage, ref)
	if ok && known.Stamp == stamp && !info.IsDir() && img.Process != nil {
		return b.newImage(img), nil
	}
	if img, err = oci.Load(ctx, s, file, tag); err != nil {
		return nil, err
	}
	if known.Key != img.Key || known.Stamp != stamp {
		err = catalog{s}.put(kindImage, ref, stamp, img)
	}
	return b.newImage(img), err
}
