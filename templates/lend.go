package templates

import (
	"path/filepath"

	"sbx/internal/state/layout"
	"sbx/templates/internal/debian"
	"sbx/templates/internal/kernel"
	"sbx/templates/internal/store"
)

// HasDefault reports whether the default template is built.
func HasDefault(cache layout.Cache) bool {
	_, ok := findBase(store.Store(cache.Templates()))
	return ok
}

// BuiltInFiles lists, in the order in which to copy it, what another cache needs of this one's templates directory in order to have the
// guest kernel, the default template and the other built-in ones that are wanted. It has nothing that a user made, even under such a name.
func BuiltInFiles(cache layout.Cache, wanted func(name string) bool) (relative []string) {
	s := store.Store(cache.Templates())
	add := func(recipes ...store.Recipe) {
		for _, r := range recipes {
			if built, ok := s.Find(r); ok {
				relative = append(relative, filepath.Base(built.Path("")))
			}
		}
	}
	add(kernel.Recipe(nil))
	if root, ok := s.Find(debian.Recipe()); ok {
		add(debian.Recipe(), diskRecipe(root.ID, ""))
	}
	for _, t := range builtIns() {
		if t.name != Default && !wanted(t.name) {
			continue
		}
		if _, img, ok := (catalog{s}).find(kindBuiltIn, t.name); ok {
			add(recipesOf(img)...)
			entry, _ := filepath.Rel(string(s), catalog{s}.path(kindBuiltIn, t.name)) // it is inside
			relative = append(relative, entry)
		}
	}
	return relative
}
