package devcontainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/templates/internal/registry"
)

const (
	maxFeatures     = 64
	maxFeatureBytes = 256 * units.MiB

	featureFile = "devcontainer-feature.json"
)

// A request names a feature, in the file or as another's dependency.
type request struct {
	// id is as it was written. It is local, an https address, or a registry's.
	id      string
	local   *place
	options map[string]string
	at      *node
}

func isLocal(id string) bool {
	return strings.HasPrefix(id, "./") || strings.HasPrefix(id, "../") || strings.HasPrefix(id, "/")
}

func isArchive(id string) bool { return strings.HasPrefix(id, "https://") }

// inRegistry refuses the short names of earlier specifications, which would be
// looked up in a registry that their author never meant.
func inRegistry(id string) bool {
	host, _, nested := strings.Cut(id, "/")
	_, err := registry.Parse(strings.ToLower(id))
	return nested && err == nil && (strings.ContainsAny(host, ".:") || host == "localhost")
}

func (c *Config) readRequests(section *node) (requests []request) {
	for _, n := range section.members() {
		r := request{id: n.key, options: map[string]string{}, at: n}
		switch {
		case n.value == false:
			continue
		case is[object](n):
			r.options = n.textMap()
		case !n.absent() && !is[bool](n):
			r.options["version"] = n.scalar()
		}
		if isLocal(r.id) {
			r.local = new(c.locate(n, r.id))
		} else if !isArchive(r.id) && !inRegistry(r.id) {
			n.refuse("write ./PATH, REGISTRY/NAMESPACE/NAME:VERSION, or an https address", "is not the name of a feature")
		}
		requests = append(requests, r)
	}
	// The order of the text is not to matter.
	slices.SortFunc(requests, func(a, b request) int { return strings.Compare(a.id, b.id) })
	return requests
}

// resource gives a feature's name without its version, and then the version.
func resource(id string) (name, version string) {
	if isLocal(id) {
		return path.Clean(id), ""
	}
	if isArchive(id) {
		return id, ""
	}
	name, _, _ = strings.Cut(strings.ToLower(id), "@")
	if at := strings.LastIndexByte(name, ':'); at > strings.LastIndexByte(name, '/') {
		return name[:at], name[at+1:]
	}
	return name, "latest"
}

// A feature is one that is to be installed.
type feature struct {
	request
	// content is equal for features whose files are.
	content string
	// dir holds its files, within the build's context.
	dir      string
	metadata *node
	// names are its resource name, and those that it had before.
	names []string
	needs []*feature
}

// A gatherer fetches features, and those that they depend on, into a build's context.
type gatherer struct {
	config  *Config
	fetcher fetcher
	context string
	// lock is devcontainer-lock.json's features, or nil.
	lock     *node
	features []*feature
	fetched  int
}

// gatherFeatures gives the features in the order of their installation.
func (c *Config) gatherFeatures(ctx context.Context, f fetcher, dir string) (_ []*feature, err error) {
	if len(c.features) == 0 {
		return order(nil, c.featureOrder)
	}
	g := &gatherer{config: c, fetcher: f, context: dir}
	if g.lock, err = c.readLock(); err != nil {
		return nil, err
	}
	for _, r := range c.features {
		if _, err := g.add(ctx, r); err != nil {
			return nil, err
		}
	}
	return order(g.features, c.featureOrder)
}

func (c *Config) readLock() (*node, error) {
	name := path.Join(path.Dir(c.path), "devcontainer-lock.json")
	if strings.HasPrefix(path.Base(c.path), ".") {
		name = path.Join(path.Dir(c.path), ".devcontainer-lock.json")
	}
	text, err := readText(c.source.FS, name, name)
	// An empty one asks the specification's tools to write it.
	if problem.Is(err, problem.NotFound) || err == nil && strings.TrimSpace(text) == "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	doc, err := parse(name, text, &c.notes, c.expand)
	if err != nil {
		return nil, err
	}
	features := doc.root.get("features")
	for _, n := range features.members() {
		n.get("integrity").text()
	}
	return features, doc.err
}

func (g *gatherer) add(ctx context.Context, r request) (*feature, error) {
	if known := g.find(func(f *feature) bool { return f.id == r.id }, r); known != nil {
		return known, nil
	}
	if g.fetched++; g.fetched > maxFeatures {
		return nil, problem.New(problem.Invalid, "%s needs more than %d features", g.config.path, maxFeatures).Next("build some of them into an image")
	}
	name, _ := resource(r.id)
	f := &feature{request: r, names: []string{name}, dir: fmt.Sprintf("%s-%d", cmp.Or(names.Slug(path.Base(name)), "feature"), g.fetched)}
	if err := g.load(ctx, f); err != nil {
		return nil, fmt.Errorf("the feature %.200s: %w", r.id, err)
	}
	if known := g.find(func(other *feature) bool { return other.content == f.content }, r); known != nil {
		return known, nil
	}
	g.features = append(g.features, f)
	for _, id := range f.metadata.get("legacyIds").texts() {
		f.names = append(f.names, path.Join(path.Dir(name), strings.ToLower(id)))
	}
	dependencies := g.config.readRequests(f.metadata.get("dependsOn"))
	if err := cmp.Or(f.metadata.doc.err, g.config.Refusal()); err != nil {
		return nil, err
	}
	for _, dependency := range dependencies {
		needed, err := g.add(ctx, dependency)
		if err != nil {
			return nil, err
		}
		f.needs = append(f.needs, needed)
	}
	return f, nil
}

// find gives the feature that is the same as r and has the same options.
func (g *gatherer) find(same func(*feature) bool, r request) *feature {
	if at := slices.IndexFunc(g.features, func(f *feature) bool { return same(f) && maps.Equal(f.options, r.options) }); at >= 0 {
		return g.features[at]
	}
	return nil
}

// load puts a feature's files into the context, and reads its metadata.
func (g *gatherer) load(ctx context.Context, f *feature) error {
	name := filepath.Join(g.context, f.dir)
	err := fillDirectory(name, maxFeatureBytes, func(to *directory) (err error) {
		if f.local == nil {
			f.content, err = g.fetcher.fetch(ctx, f.id, g.lock.get(f.id).get("integrity").text(), to)
			return err
		}
		f.content, err = f.local.String(), to.copyTree(ctx, f.local.tree, f.local.name, everything)
		if errors.Is(err, fs.ErrNotExist) {
			return problem.New(problem.NotFound, "there is no %s", f.local).Next("check the path, which starts at %s, and that it is committed", path.Dir(g.config.path))
		}
		return err
	})
	if err != nil {
		return err
	}
	dir, err := os.OpenRoot(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, name := range []string{featureFile, "install.sh"} {
		if info, err := dir.Stat(name); err != nil || info.IsDir() {
			return problem.New(problem.Invalid, "it has no %s", name).Next("check that it is a dev container feature")
		}
	}
	title := fmt.Sprintf("%s of %.200s", featureFile, f.id)
	text, err := readText(dir.FS(), featureFile, title)
	if err != nil {
		return err
	}
	doc, err := parse(title, text, &g.config.notes, g.config.expand)
	if err == nil {
		f.metadata = doc.root
	}
	return err
}

// variables gives a feature's options as install.sh gets them, defaults included.
func (f *feature) variables() map[string]string {
	env, declared := map[string]string{}, f.metadata.get("options")
	for _, option := range declared.members() {
		if value := option.get("default"); !value.absent() {
			env[variableName(option.key)] = value.scalar()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.options)) {
		value, option := f.options[name], declared.get(name)
		env[variableName(name)] = value
		if allowed := option.get("enum").texts(); option == nil {
			f.at.warn("has no option %.80q", name)
		} else if len(allowed) > 0 && !slices.Contains(allowed, value) {
			f.at.warn("has a value for %.80q that is not one of %.200s", name, strings.Join(allowed, ", "))
		}
	}
	return env
}

// variableName follows the specification's rule for the name of an option.
func variableName(option string) string {
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, option)
	if rest := strings.TrimLeft(name, "0123456789_"); rest != name || name == "" {
		name = "_" + rest
	}
	return strings.ToUpper(name)
}
