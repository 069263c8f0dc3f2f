package oci

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// maxNesting is how deep an index may hold other indexes.
const maxNesting = 4

// A bundle is the files of a layout or of an archive.
type bundle struct {
	title string
	find  func(name string) (layer, error)
}

// Load flattens an image of an OCI layout, or of an archive of one or from
// `docker save`. The tag chooses among several.
func Load(ctx context.Context, s store.Store, file, tag string) (stored.Image, error) {
	b := bundle{title: file}
	if root, err := os.OpenRoot(file); err == nil {
		defer root.Close()
		b.find = func(name string) (layer, error) { return findInDir(root, name) }
	} else {
		tree := rootfs.New()
		defer tree.Close()
		if err := indexArchive(ctx, s, file, tree); err != nil {
			if ctx.Err() != nil || problem.Is(err, problem.NoRoom) {
				return stored.Image{}, err
			}
			return stored.Image{}, malformed(file, "it cannot be read as a tar archive: %v", err)
		}
		b.find = func(name string) (layer, error) { return findInArchive(tree, name) }
	}
	// An archive from a recent Docker has both, and its index may list platforms that were not saved.
	describe := b.describeLayout
	if _, err := b.find("manifest.json"); err == nil {
		describe = b.describeSaved
	} else if _, err := b.find("index.json"); err != nil {
		return stored.Image{}, problem.New(problem.Invalid, "%s has neither an index.json nor a manifest.json", file).
			Next("name an OCI layout, or an archive from `docker save`; one from `docker export` can be the ADD of a Dockerfile")
	}
	src, err := describe(tag)
	if err != nil {
		return stored.Image{}, err
	}
	src.title, src.verb = filepath.Base(file), "Reading"
	return src.flatten(ctx, s)
}

func findInDir(root *os.Root, name string) (layer, error) {
	info, err := root.Stat(name)
	if err != nil {
		return layer{}, err
	}
	if !info.Mode().IsRegular() {
		return layer{}, fs.ErrNotExist
	}
	return layer{info.Size(), func() (io.ReadCloser, error) { return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) }}, nil
}

func findInArchive(tree *rootfs.Tree, name string) (layer, error) {
	_, node, _ := tree.Resolve(name, true)
	if node == nil || node.Header.Typeflag != tar.TypeReg {
		return layer{}, fs.ErrNotExist
	}
	return layer{node.Header.Size, func() (io.ReadCloser, error) { return io.NopCloser(node.Open()), nil }}, nil
}

func indexArchive(ctx context.Context, s store.Store, file string, tree *rootfs.Tree) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	meter := &rootfs.Meter{Step: "Unpacking " + filepath.Base(file), Total: info.Size()}
	archive, compressed, err := rootfs.Decompress(meter.Watch(ctx, f))
	if err != nil {
		return err
	}
	defer archive.Close()
	if !compressed {
		progress.Step(ctx, "Reading %s", filepath.Base(file))
		return tree.Apply(ctx, file)
	}
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	budget, err := rootfs.BudgetIn(string(s))
	if err != nil {
		return err
	}
	// The copy loses its name at once, so that no kill can leave it behind.
	plain, err := os.CreateTemp(string(s), ".archive-")
	if err != nil {
		return err
	}
	defer plain.Close()
	if err := errors.Join(unix.Unlink(plain.Name()), rootfs.Clean(plain, archive, budget.Expanding(info.Size()))); err != nil {
		return err
	}
	return tree.Apply(ctx, fmt.Sprintf("/proc/self/fd/%d", plain.Fd()))
}

func (b bundle) layer(name string) (layer, error) {
	l, err := b.find(name)
	if errors.Is(err, fs.ErrNotExist) {
		return l, malformed(b.title, "it lacks the file %q", name)
	} else if err != nil {
		return l, malformed(b.title, "%v", err)
	}
	return l, nil
}

// read decodes a document into v, and gives its bytes too.
func (b bundle) read(name string, v any) ([]byte, error) {
	l, err := b.layer(name)
	if err != nil {
		return nil, err
	}
	if l.size > maxDocument {
		return nil, malformed(b.title, "%q has %d bytes, and the limit is %d", name, l.size, maxDocument)
	}
	in, err := l.open()
	if err != nil {
		return nil, malformed(b.title, "%v", err)
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxDocument))
	if err != nil {
		return nil, err
	}
	if want, ok := strings.CutPrefix(name, "blobs/sha256/"); ok && fmt.Sprintf("%x", sha256.Sum256(data)) != want {
		return nil, malformed(b.title, "%q is corrupt: it does not match its digest", name)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return nil, malformed(b.title, "%q is broken: %v", name, err)
	}
	return data, nil
}

func (b bundle) source(config string, layers []string) (src source, err error) {
	if src.config, err = b.read(config, new(json.RawMessage)); err != nil {
		return src, err
	}
	for _, name := range layers {
		l, err := b.layer(name)
		if err != nil {
			return src, err
		}
		src.layers = append(src.layers, l)
	}
	return src, nil
}

func (b bundle) describeSaved(tag string) (source, error) {
	var images []struct {
		Config           string
		RepoTags, Layers []string
	}
	if _, err := b.read("manifest.json", &images); err != nil {
		return source{}, err
	}
	names := make([][]string, len(images))
	for i, img := range images {
		names[i] = img.RepoTags
	}
	i, err := b.choose(names, tag)
	if err != nil {
		return source{}, err
	}
	return b.source(images[i].Config, images[i].Layers)
}

func blobName(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }

func (b bundle) describeLayout(tag string) (source, error) {
	name := "index.json"
	for range maxNesting + 2 {
		// It is an index if it has no configuration.
		var document struct {
			Manifests, Layers []v1.Descriptor
			Config            *v1.Descriptor
		}
		if _, err := b.read(name, &document); err != nil {
			return source{}, err
		}
		if document.Config != nil {
			if !document.Config.MediaType.IsConfig() {
				return source{}, malformed(b.title, "it is an artifact of the type %q", document.Config.MediaType)
			}
			var layers []string
			for _, l := range document.Layers {
				layers = append(layers, blobName(l))
			}
			return b.source(blobName(*document.Config), layers)
		}
		chosen, err := b.chooseManifest(document.Manifests, tag)
		if err != nil {
			return source{}, err
		}
		name, tag = blobName(chosen), ""
	}
	return source{}, malformed(b.title, "its indexes are nested more than %d deep", maxNesting)
}

func (b bundle) chooseManifest(all []v1.Descriptor, tag string) (v1.Descriptor, error) {
	var fit []v1.Descriptor
	var names [][]string
	for _, d := range all {
		if d.Platform != nil && (d.Platform.OS != "linux" || d.Platform.Architecture != runtime.GOARCH) {
			continue
		}
		name := cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"])
		// One image may be listed under several names, and one platform in several variants.
		i := slices.IndexFunc(fit, func(o v1.Descriptor) bool {
			return o.Digest == d.Digest || name == "" && o.Platform != nil && d.Platform != nil
		})
		if i < 0 {
			i, fit, names = len(fit), append(fit, d), append(names, nil)
		}
		if name != "" {
			names[i] = append(names[i], name)
		}
	}
	if len(fit) == 0 && len(all) > 0 {
		return v1.Descriptor{}, problem.New(problem.Invalid, "%s is not made for linux/%s", b.title, runtime.GOARCH).Next("choose an image that is")
	}
	i, err := b.choose(names, tag)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return fit[i], nil
}

// choose takes a whole name before a name's end, such as its tag.
func (b bundle) choose(names [][]string, tag string) (int, error) {
	if len(names) == 0 {
		return 0, malformed(b.title, "it holds no image")
	}
	for _, matches := range []func(string) bool{
		func(name string) bool { return name == tag },
		func(name string) bool {
			return strings.HasSuffix(name, "/"+tag) || strings.HasSuffix(name, ":"+tag) || strings.HasSuffix("/"+name, "/"+tag+":latest")
		},
	} {
		var found []int
		for i := range names {
			if tag == "" || slices.ContainsFunc(names[i], matches) {
				found = append(found, i)
			}
		}
		if len(found) == 1 {
			return found[0], nil
		}
	}
	refusal := problem.New(problem.Invalid, "%s holds %d images", b.title, len(names))
	if tag != "" {
		refusal = problem.New(problem.NotFound, "%q does not name one image of %s", tag, b.title)
	}
	all := slices.Concat(names...)
	if len(all) == 0 {
		return 0, refusal.Next("its images have no names, so save the one that you want alone, and give only the path")
	}
	return 0, refusal.Next("write PATH:NAME, with one of %.100q", all[:min(len(all), 20)])
}
