package testimage

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Feature makes the artifact that a dev container feature is published as.
func Feature(t testing.TB, archive []byte) v1.Image {
	t.Helper()
	artifact := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.devcontainers")
	artifact, err := mutate.AppendLayers(artifact, static.NewLayer(archive, "application/vnd.devcontainers.layer.v1+tar"))
	must(t, err)
	return artifact
}
