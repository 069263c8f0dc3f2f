package templates

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sbx/internal/state/layout"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

func TestOnlyBuiltInTemplatesAreLent(t *testing.T) {
	cache := layout.Cache(t.TempDir())
	s := store.Store(cache.Templates())
	slots := map[string]string{}
	for _, e := range []entry{{Kind: kindBuiltIn, Name: "go"}, {Kind: kindBuiltIn, Name: "node"}, {Kind: kindBuilt, Name: "python"}, {Kind: kindImage, Name: "go"}} {
		key := e.Kind + " " + e.Name
		recipe := stored.Recipe(key)
		recipe.Build = func(_ context.Context, job *store.Job) error {
			if err := os.WriteFile(job.Path("root.tar"), []byte(key), 0o600); err != nil {
				return err
			}
			return os.WriteFile(job.Path("image.json"), []byte(`{"format":1,"data":{}}`), 0o600)
		}
		built, err := s.Ensure(t.Context(), recipe)
		if err == nil {
			err = catalog{s}.put(e.Kind, e.Name, "", stored.Image{Key: key})
		}
		if err != nil {
			t.Fatal(err)
		}
		slots[key] = filepath.Base(built.Path(""))
	}
	got := BuiltInFiles(cache, func(name string) bool { return name != "node" })
	if len(got) != 2 || got[0] != slots["built-in go"] || !slices.ContainsFunc(got, func(path string) bool { return strings.HasPrefix(path, "names/built-in-") }) {
		t.Errorf("got %q of %v; want the built-in go and its name", got, slots)
	}
}
