package filesum

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
)

const (
	// File is the record of the sums of its directory.
	File   = "sums.json"
	format = 1
)

// Sums has the files of a directory, by their paths in it.
type Sums map[string]Sum

// Write records the sums of all that is in dir, and syncs dir. The sums in
// known are taken as they are: reading an old file again would bless its damage.
func Write(ctx context.Context, dir string, known Sums) (Sums, error) {
	sums := Sums{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		sum, ok := known[name]
		if !ok {
			sum, err = Of(ctx, filepath.Join(dir, name))
		}
		sums[name] = sum
		return err
	})
	if err != nil {
		return nil, err
	}
	return sums, durable.WriteRecord(filepath.Join(dir, File), format, sums)
}

// Read gives the sums that Write recorded, or none for a directory without them.
func Read(dir string) (Sums, error) {
	var sums Sums
	path := filepath.Join(dir, File)
	err := durable.ReadRecord(path, format, &sums)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if _, host := errors.AsType[*fs.PathError](err); host || errors.Is(err, durable.ErrNewer) {
		return nil, err
	}
	for name := range sums {
		if !filepath.IsLocal(name) {
			err = fs.ErrInvalid
		}
	}
	if err != nil || len(sums) == 0 {
		return nil, fmt.Errorf("%s %w: it is no list of checksums", path, ErrDamaged)
	}
	return sums, nil
}
