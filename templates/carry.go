package templates

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/templates/internal/store"
	"sbx/templates/internal/stored"
)

// Built describes a template that was built from a Dockerfile.
func Built(cache layout.Cache, name string) (_ api.Template, found bool) {
	e, img, found := catalog{store.Store(cache.Templates())}.find(kindBuilt, name)
	return describe(e, img), found
}

// Pin puts the files of a built template into dir, where a rebuild or a removal cannot change them.
func Pin(cache layout.Cache, name, dir string) (api.Template, error) {
	e, img, found := catalog{store.Store(cache.Templates())}.find(kindBuilt, name)
	if !found {
		return api.Template{}, noTemplate(cache, name)
	}
	return describe(e, img), errors.Join(os.MkdirAll(dir, 0o700), stored.ShareFiles(filepath.Dir(img.Tar), dir))
}

// Adopt makes a template of what [Pin] gave on another host, with the time of its build.
func Adopt(ctx context.Context, cache layout.Cache, t api.Template, dir string) error {
	if err := checkName(t.Name); err != nil {
		return err
	}
	c := catalog{store.Store(cache.Templates())}
	img, err := stored.Adopt(ctx, c.store, "adopted "+t.ID, "the template "+t.Name, dir)
	if err == nil {
		err = os.MkdirAll(c.dir(), 0o700)
	}
	if err != nil {
		return err
	}
	e := entry{Kind: kindBuilt, Name: t.Name, Key: img.Key}
	if t.CreatedAt != nil {
		e.CreatedAt = *t.CreatedAt
	}
	return durable.WriteRecord(c.path(kindBuilt, t.Name), entryFormat, e)
}
