package templates

import (
	"context"
	"io"
	"strings"

	"sbx/internal/base/image"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/templates/internal/build"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// namespace begins the name of a template in a FROM, where node and python
// alone have always meant a registry's images.
const namespace = "sbx/"

// A Guest is a workspace that exists for one stage of one build.
type Guest interface {
	// Run gives the command's exit code. A nil stdin is empty, and the two
	// outputs are never written at the same time.
	Run(ctx context.Context, command api.ExecRequest, stdin io.Reader, stdout, stderr io.Writer) (int, error)
	Close()
}

// A Builder gets images into the cache: from registries, from files, and by running Dockerfiles.
type Builder struct {
	Cache layout.Cache
	// Start boots an image, which goes by name. Without it no RUN can be carried out.
	Start func(ctx context.Context, name string, img *image.Image) (Guest, error)
	// StartWithoutKernel is Start on a driver that needs no guest kernel. A
	// host that has no apt gets that kernel in such a guest.
	StartWithoutKernel func(ctx context.Context, name string, img *image.Image) (Guest, error)
	// Network is equal for builders whose guests can reach the same things. Only those share steps.
	Network string
	// Template gives a template that FROM names. Nil means this builder's Get.
	Template func(ctx context.Context, name string) (*image.Image, error)
	// Try runs the start of a template that has one, before the template gets its name. It may be nil.
	Try func(ctx context.Context, img *image.Image, start image.Start) error
	// Admit is asked about a template's size before it gets its name, and release is called afterwards. It may be nil.
	Admit func(ctx context.Context, bytes int64) (release func(), _ error)
}

// A Dockerfile is one with all that its build needs.
type Dockerfile struct {
	// Name is for errors.
	Name string
	Text []byte
	// Context is the host directory that COPY reads. Nothing outside it is read. Empty means none.
	Context string
	// Ignore replaces the context's .dockerignore, unless it is nil.
	Ignore []byte
	Target string
	Args   map[string]string
	// Images are the names that FROM resolves first.
	Images  map[string]*image.Image
	NoCache bool
	// Service says that the image is for a Compose service, which runs its CMD and ENTRYPOINT.
	Service bool
	// Labels are laid over those of the result.
	Labels map[string]string
}

func (b Builder) store() store.Store { return store.Store(b.Cache.Templates()) }

// Build gives the image of a Dockerfile that may be untrusted. That can start
// from a built-in template, but not from one that the user built.
func (b Builder) Build(ctx context.Context, d Dockerfile) (*image.Image, error) {
	img, err := build.Run(ctx, b.spec(d, "the image of "+d.Name, false))
	if err != nil {
		return nil, err
	}
	return b.newImage(img), nil
}

// BuildTemplate builds the user's own Dockerfile, and gives the result a name.
// If that is in use, it moves; workspaces keep the image that they have.
func (b Builder) BuildTemplate(ctx context.Context, name string, d Dockerfile) (api.Template, error) {
	if err := checkName(name); err != nil {
		return api.Template{}, err
	}
	img, err := build.Run(ctx, b.spec(d, "the template "+name, true))
	if err != nil {
		return api.Template{}, err
	}
	start, err := image.StartOf(img.Labels)
	if err == nil && !start.IsZero() && b.Try != nil {
		err = b.Try(ctx, b.newImage(img), start)
	}
	if err != nil {
		return api.Template{}, err
	}
	if b.Admit != nil {
		release, err := b.Admit(ctx, describe(entry{}, img).SizeBytes)
		if err != nil {
			return api.Template{}, err
		}
		defer release()
	}
	c := catalog{b.store()}
	if err := c.put(kindBuilt, name, "", img); err != nil {
		return api.Template{}, err
	}
	e, _, _ := c.find(kindBuilt, name)
	return describe(e, img), nil
}

func checkName(name string) error {
	if isBuiltIn(name) {
		return problem.New(problem.Exists, "%s is a built-in template", name).Next("choose another name, and begin with FROM %s%s to extend it", namespace, name)
	}
	if len(name) > names.MaxWorkspace || name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") != "" || strings.ContainsAny(name[:1], "._-") {
		return problem.New(problem.Invalid, "%.100q cannot name a template", name).
			Next("use up to %d lower-case letters, digits, dots, hyphens and underscores, starting with a letter or digit", names.MaxWorkspace)
	}
	return nil
}

func (b Builder) spec(d Dockerfile, title string, trusted bool) build.Spec {
	return build.Spec{
		Store: b.store(), Title: title, Network: b.Network, Labels: d.Labels,
		Name: d.Name, Dockerfile: d.Text, Context: d.Context, Ignore: d.Ignore, Target: d.Target, Args: d.Args, NoCache: d.NoCache, Service: d.Service,
		Resolve: func(ctx context.Context, name string) (stored.Image, error) {
			if img := d.Images[name]; img != nil {
				return stored.Of(img), nil
			}
			return b.resolve(ctx, name, trusted)
		},
		Start: func(ctx context.Context, name string, img stored.Image) (build.Guest, error) {
			if b.Start == nil {
				return nil, problem.New(problem.Unavailable, "%s needs a workspace to be built in", title).Next("create a workspace from it once")
			}
			// Under its own name, a template shares the booted guest that workspaces are restored from.
			return b.Start(ctx, strings.TrimPrefix(name, namespace), b.newImage(img))
		},
	}
}

func (b Builder) resolve(ctx context.Context, ref string, trusted bool) (stored.Image, error) {
	name, isTemplate := strings.CutPrefix(ref, namespace)
	switch {
	case !isTemplate && name != Default:
		return pull(ctx, b.store(), ref)
	case !trusted && !isEveryones(b.store(), name):
		return stored.Image{}, problem.New(problem.NotFound, "there is no built-in template %q, and a repository cannot start from yours", name).
			Next("name the template with --template instead")
	case b.Template == nil:
		return b.get(ctx, name)
	}
	img, err := b.Template(ctx, name)
	if err != nil {
		return stored.Image{}, err
	}
	return stored.Of(img), nil
}
