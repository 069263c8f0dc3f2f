package stored

import (
	"context"
	"errors"
	"path/filepath"

	"sbx/internal/sys/durable"
	"sbx/templates/internal/store"
)

// ShareFiles gives one directory the files of the image in another.
func ShareFiles(from, to string) (err error) {
	for _, name := range []string{tarFile, metaFile} {
		err = errors.Join(err, durable.Share(filepath.Join(from, name), filepath.Join(to, name)))
	}
	return err
}

// Adopt is Ensure for an image whose files are in dir already.
func Adopt(ctx context.Context, s store.Store, key, title, dir string) (Image, error) {
	r := Recipe(key)
	r.Title, r.Build = title, func(_ context.Context, job *store.Job) error { return ShareFiles(dir, job.Path("")) }
	b, err := s.Ensure(ctx, r)
	if err != nil {
		return Image{}, err
	}
	return read(key, b)
}
