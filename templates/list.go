package templates

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/templates/internal/debian"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// List gives the built-in templates, built or not, and then the user's and the cached images.
func List(cache layout.Cache) []api.Template {
	s := store.Store(cache.Templates())
	base, hasBase := findBase(s)
	var list []api.Template
	for _, t := range builtIns() {
		if !isEveryones(s, t.name) {
			continue
		}
		e, img, ok := catalog{s}.find(kindBuiltIn, t.name)
		if t.name == Default {
			img, ok = base, hasBase
		} else if _, want := contextOf(t.name, base); e.Stamp != want {
			ok = false
		}
		row := api.Template{Name: t.name, Kind: kindBuiltIn}
		if ok {
			row = describe(entry{Name: t.name, Kind: kindBuiltIn, CreatedAt: e.CreatedAt}, img)
		}
		row.Description = t.holds
		list = append(list, row)
	}
	entries := catalog{s}.all()
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	for _, e := range entries {
		if img, ok := stored.Find(s, e.Key); ok && e.Kind != kindBuiltIn {
			list = append(list, describe(e, img))
		}
	}
	return list
}

func describe(e entry, img stored.Image) api.Template {
	t := api.Template{Name: e.Name, Kind: e.Kind, ID: img.ID, Description: img.Labels["org.opencontainers.image.description"]}
	if start, err := image.StartOf(img.Labels); err == nil && !start.IsZero() && e.Kind != kindImage {
		t.Start = new(api.TemplateStart(start))
	}
	if info, err := os.Stat(img.Tar); err == nil {
		t.SizeBytes, t.CreatedAt = info.Size(), new(info.ModTime().UTC().Truncate(time.Second))
	}
	if !e.CreatedAt.IsZero() {
		t.CreatedAt = &e.CreatedAt
	}
	return t
}

func noTemplate(cache layout.Cache, name string) error {
	var names []string
	for _, t := range List(cache) {
		if t.Kind != kindImage {
			names = append(names, t.Name)
		}
	}
	refusal := problem.New(problem.NotFound, "there is no template %.100q", name).Next("use one of: %s", strings.Join(names, ", "))
	if strings.ContainsAny(name, ":/") {
		refusal.Hint += "; an OCI image is named with --image"
	}
	return refusal
}

// Remove deletes a template or a cached image. Workspaces keep what they have,
// and a built-in template is built anew when it is next used.
func Remove(cache layout.Cache, name string) (err error) {
	s := store.Store(cache.Templates())
	c := catalog{s}
	entries := c.all()
	// A template and an image may have one name, such as node. The template goes first.
	i := slices.IndexFunc(entries, func(e entry) bool { return e.Name == name && e.Kind != kindImage })
	if i < 0 {
		i = slices.IndexFunc(entries, func(e entry) bool { return e.Name == name })
	}
	if root, ok := s.Find(debian.Recipe()); ok && name == Default {
		err = errors.Join(s.Delete(debian.Recipe()), s.Delete(diskRecipe(root.ID, "")))
	}
	if i < 0 {
		if isBuiltIn(name) {
			return err
		}
		return noTemplate(cache, name)
	}
	if err != nil {
		return err
	}
	gone := entries[i]
	if err := c.remove(gone); err != nil {
		return err
	}
	img, ok := stored.Find(s, gone.Key)
	if !ok || slices.ContainsFunc(c.all(), func(e entry) bool { return e.Key == gone.Key }) {
		return nil
	}
	for _, r := range recipesOf(img) {
		err = errors.Join(err, s.Delete(r))
	}
	return err
}
