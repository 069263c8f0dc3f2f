package oci

import (
	"context"
	"io"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"sbx/templates/internal/registry"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// A Remote is an image in a registry.
type Remote struct {
	ref    name.Reference
	puller *remote.Puller
}

// NewRemote makes no request. Those of the result share one login.
func NewRemote(ctx context.Context, ref name.Reference) (Remote, error) {
	puller, err := remote.NewPuller(registry.Options(ctx)...)
	return Remote{ref, puller}, err
}

// Digest asks what the reference stands for now. Registries do not count that as a pull.
func (r Remote) Digest(ctx context.Context) (string, error) {
	head, err := r.puller.Head(ctx, r.ref)
	if err != nil {
		return "", registry.Explain(r.ref, err)
	}
	return head.Digest.String(), nil
}

// Pull also gives the digest that the reference stood for.
func (r Remote) Pull(ctx context.Context, s store.Store) (img stored.Image, digest string, err error) {
	found, err := r.puller.Get(ctx, r.ref)
	if err != nil {
		return img, "", registry.Explain(r.ref, err)
	}
	src, err := r.describe(found)
	if err != nil {
		return img, "", err
	}
	img, err = src.flatten(ctx, s)
	return img, found.Digest.String(), err
}

func (r Remote) describe(found *remote.Descriptor) (source, error) {
	src := source{title: r.ref.String(), verb: "Pulling"}
	if found.MediaType.IsSchema1() {
		return src, malformed(src.title, "it has Docker's retired first manifest format")
	}
	img, err := found.Image()
	if err != nil {
		return src, registry.Explain(r.ref, err)
	}
	manifest, err := img.Manifest()
	switch {
	case err != nil:
		return src, malformed(src.title, "its manifest is broken: %v", err)
	case !manifest.Config.MediaType.IsConfig():
		return src, malformed(src.title, "it is an artifact of the type %q", manifest.Config.MediaType)
	case manifest.Config.Size < 0 || manifest.Config.Size > maxDocument:
		return src, malformed(src.title, "its configuration has %d bytes, and the limit is %d", manifest.Config.Size, maxDocument)
	}
	if src.config, err = img.RawConfigFile(); err != nil {
		return src, registry.Explain(r.ref, err)
	}
	for i, described := range manifest.Layers {
		// Following them would let an image send the host to any address.
		if len(described.URLs) > 0 {
			return src, malformed(src.title, "layer %d is kept outside the registry", i+1)
		}
		if strings.HasSuffix(string(described.MediaType), "+encrypted") {
			return src, malformed(src.title, "layer %d is encrypted", i+1)
		}
		src.layers = append(src.layers, layer{described.Size, func() (io.ReadCloser, error) {
			l, err := img.LayerByDigest(described.Digest)
			if err != nil {
				return nil, err
			}
			blob, err := l.Compressed()
			return blob, registry.Explain(r.ref, err)
		}})
	}
	return src, nil
}
