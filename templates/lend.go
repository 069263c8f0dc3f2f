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

// BuiltInFiles lists what another cache needs of this one's templates directory in order to have the default
// template and the guest kernel. It has nothing that a user made. Nor has it the other built-in
// templates, which hold the host's settings for pip, and so perhaps a password.
func BuiltInFiles(cache layout.Cache) (relative []string) {
	s := store.Store(cache.Templates())
	recipes := []store.Recipe{debian.Recipe(), kernel.Recipe(nil)}
	base, hasBase := findBase(s)
	if hasBase {
		recipes = append(recipes, recipesOf(base)...)
	}
	for _, r := range recipes {
		if built, ok := s.Find(r); ok {
			relative = append(relative, filepath.Base(built.Path("")))
		}
	}
	if hasBase && base.Key != "" {
		entry, _ := filepath.Rel(string(s), catalog{s}.path(kindBuiltIn, Default)) // it is inside
		relative = append(relative, entry)
	}
	return relative
}
