package workspace

import (
	"cmp"
	"context"
	"path/filepath"

	"sbx/internal/image"
	"sbx/internal/problem"
	"sbx/pkg/api"
	"sbx/templates"
)

// requestedImage gives the image that a request names, and what to call it in the workspace's record.
func (m *Manager) requestedImage(ctx context.Context, req api.CreateRequest) (name string, img *image.Image, err error) {
	name = cmp.Or(req.Image, req.Template, templates.Default)
	switch {
	case req.Image == "":
		img, err = templates.Get(ctx, m.cache, name)
	case req.Template != "":
		err = problem.New(problem.Invalid, "--image and --template both name the root file system").Next("leave one out")
	case filepath.IsAbs(name):
		img, err = templates.Load(ctx, m.cache, name)
	default:
		img, err = m.pullImage(ctx, name)
	}
	return name, img, err
}

// pullImage gives an image from a registry, and never one from the host's
// files, so ref may come from an untrusted repository.
func (m *Manager) pullImage(ctx context.Context, ref string) (*image.Image, error) {
	return templates.Pull(ctx, m.cache, ref)
}

// imageBuild describes the build of a Dockerfile, which may be untrusted.
type imageBuild struct {
	// Context is the host directory that COPY reads. Nothing outside it is read. Empty means none.
	Context    string
	Dockerfile []byte
	// DockerfileName is for errors.
	DockerfileName string
	Target         string
	Args           map[string]string
	// Images are the names that FROM resolves first.
	Images map[string]*image.Image
	// Driver runs the RUN instructions.
	Driver string
}

func (m *Manager) buildImage(_ context.Context, b imageBuild) (*image.Image, error) {
	return nil, problem.New(problem.Unavailable, "this sbx cannot build %s", b.DockerfileName).Next("name an image instead")
}
