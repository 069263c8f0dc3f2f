package gvisor

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/internal/sys/payload"
	"sbx/pkg/driver/internal/store"
)

// A bundle is what a guest's memory depends on besides its disk: a copy of the
// program that is its kernel, and a small disk with its agent.
// On disk it is named "kit", which saved memory depends on.
const (
	bundlePrefix  = "gvisor-kit-"
	bundleProgram = "sbx"
	bundleAgent   = "agent"
)

// linkBundle makes dst the bundle of the running program.
func (c buildCache) linkBundle(ctx context.Context, dst string) error {
	id, err := payload.ID()
	if err != nil {
		return err
	}
	return c.use(ctx, bundlePrefix+id, func(dir string) error { return buildBundle(ctx, dir) }, func(src string) error { return linkDir(src, dst) })
}

// replaceForeignBundle is for memory that came from elsewhere, whose files are not
// executable. Its program would run on the host, so only this very one will do.
func (c buildCache) replaceForeignBundle(ctx context.Context, bundle string) error {
	program := filepath.Join(bundle, bundleProgram)
	theirs, err := digest(program)
	if err == nil {
		err = os.RemoveAll(bundle)
	}
	if err == nil {
		err = c.linkBundle(ctx, bundle)
	}
	if err != nil {
		return err
	}
	ours, err := digest(program)
	if err == nil && !bytes.Equal(ours, theirs) {
		return errForeignBundle
	}
	return err
}

var errForeignBundle = errors.New("it was imported from another build of sbx")

func digest(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return h.Sum(nil), err
}

// buildBundle copies the program. A link to the installed file would change with
// an upgrade that overwrites it.
func buildBundle(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	files, disk := filepath.Join(dir, "files"), filepath.Join(dir, bundleAgent)
	if err := payload.WriteDir(files); err != nil {
		return err
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		archive := tar.NewWriter(w)
		w.CloseWithError(errors.Join(archive.AddFS(os.DirFS(files)), archive.Close()))
	}()
	if err := store.Build(ctx, disk, r); err != nil {
		return err
	}
	program := filepath.Join(dir, bundleProgram)
	if err := errors.Join(os.Rename(filepath.Join(files, bundleProgram), program), os.RemoveAll(files)); err != nil {
		return err
	}
	if err := durable.Sync(program); err != nil {
		return err
	}
	_, err := filesum.Write(ctx, dir, nil)
	return err
}

// checkBundle reads a bundle that [buildBundle] made. Saved memory has links to its files, so
// without this a guest whose memory fails for their damage would boot with the same damage.
func checkBundle(ctx context.Context, dir string) error {
	sums, err := filesum.Read(dir)
	if err == nil && sums == nil {
		return fs.ErrNotExist
	}
	for name, sum := range sums {
		err = errors.Join(err, sum.Check(ctx, filepath.Join(dir, name)))
	}
	return err
}

// linkDir is [durable.ShareDir] for a directory that need not outlive the host.
func linkDir(src, dst string) error {
	entries, err := os.ReadDir(src)
	if err == nil {
		err = os.Mkdir(dst, 0o700)
	}
	for i := 0; err == nil && i < len(entries); i++ {
		share := durable.Share
		if entries[i].IsDir() {
			share = linkDir
		}
		err = share(filepath.Join(src, entries[i].Name()), filepath.Join(dst, entries[i].Name()))
	}
	return err
}
