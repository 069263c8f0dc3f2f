// Package store keeps what takes long to build, so that each thing is built
// once however many processes ask, and is seen whole or not at all.
//
// A recipe has a slot, KIND-HASH, and these names in the store:
//
//	SLOT/       the finished files and their record, published by one rename
//	SLOT.lock   held by whoever builds or deletes the slot
//	SLOT.log    the output of the last build
//	SLOT.work/  the build in progress
package store

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
)

const (
	recordFile   = "build.json"
	recordFormat = 1

	lockSuffix = ".lock"
	logSuffix  = ".log"
	workSuffix = ".work"
)

// A Store is a directory of builds.
type Store string

// A Recipe says how to build one set of files.
type Recipe struct {
	// Kind is a word for the sort of thing, with no dot in it.
	Kind string
	// Inputs are all that should cause a new build when it changes.
	Inputs []string
	// Title names the result in messages.
	Title string
	// OwnErrors says that the errors of Build need no introduction.
	OwnErrors bool
	// Build writes the files, each to a [Job.Path].
	Build func(context.Context, *Job) error
}

// slot is too long for an untrusted Dockerfile to find inputs that share another's.
func (r Recipe) slot() string { return r.Kind + "-" + Digest(r.Inputs...)[:32] }

// Embedded gives the files of a directory, and their names and contents as inputs. Reading them cannot fail.
func Embedded(from embed.FS, dir string) (files map[string][]byte, inputs []string) {
	files = map[string][]byte{}
	entries, _ := from.ReadDir(dir)
	for _, e := range entries {
		files[e.Name()], _ = from.ReadFile(dir + "/" + e.Name())
		inputs = append(inputs, e.Name(), string(files[e.Name()]))
	}
	return files, inputs
}

// Digest is the same only for the same inputs.
func Digest(inputs ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", inputs)))
}

// A Build is the finished result of a recipe.
type Build struct {
	// ID is a digest of the files.
	ID    string           `json:"id"`
	Sizes map[string]int64 `json:"sizes"`

	dir string
}

// Path locates one of the build's files.
func (b Build) Path(name string) string { return filepath.Join(b.dir, name) }

// Find gives the recipe's build, if it is there and none of its files is
// missing or cut short.
func (s Store) Find(r Recipe) (Build, bool) {
	b := Build{dir: filepath.Join(string(s), r.slot())}
	if durable.ReadRecord(b.Path(recordFile), recordFormat, &b) != nil || b.ID == "" {
		return Build{}, false
	}
	for name, size := range b.Sizes {
		if info, err := os.Stat(b.Path(name)); err != nil || info.Size() != size {
			return Build{}, false
		}
	}
	return b, true
}

// Ensure gives the recipe's build, making it or waiting for it as needed.
func (s Store) Ensure(ctx context.Context, r Recipe) (Build, error) {
	if b, ok := s.Find(r); ok {
		return b, nil
	}
	return s.make(ctx, r, true)
}

// Rebuild makes the recipe's build although it may be there. It is for files
// that nothing refers to by their path alone.
func (s Store) Rebuild(ctx context.Context, r Recipe) (Build, error) { return s.make(ctx, r, false) }

func (s Store) make(ctx context.Context, r Recipe, reuse bool) (Build, error) {
	held, err := s.Lock(ctx, r)
	if err != nil {
		return Build{}, err
	}
	defer held.Close()
	if b, ok := s.Find(r); ok && reuse {
		return b, nil
	}
	b, err := build(ctx, r, filepath.Join(string(s), r.slot()), held)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if r.OwnErrors {
			return Build{}, err
		}
		return Build{}, fmt.Errorf("build %s: %w", r.Title, err)
	}
	return b, nil
}

// Lock waits until nobody else builds the recipe, and keeps it so until the file is closed.
func (s Store) Lock(ctx context.Context, r Recipe) (*os.File, error) {
	path := filepath.Join(string(s), r.slot()+lockSuffix)
	var held *os.File
	err := os.MkdirAll(string(s), 0o700)
	if err == nil {
		held, err = lock.Try(path)
	}
	if errors.Is(err, lock.ErrHeld) {
		progress.Step(ctx, "Waiting for another command that is building %s", r.Title)
		return lock.Wait(ctx, path)
	}
	if err != nil {
		return nil, problem.New(problem.Unavailable, "cannot write to the cache: %w", err).
			Next("set SBX_CACHE to a directory that you can write to")
	}
	return held, nil
}

func build(ctx context.Context, r Recipe, dir string, held *os.File) (Build, error) {
	job := &Job{work: dir + workSuffix, logPath: dir + logSuffix, lock: held}
	if _, err := removeWork(job.work); err != nil {
		return Build{}, err
	}
	// What cannot be removed now is met again by the next build and by Prune.
	defer func() { _, _ = removeWork(job.work) }()
	if err := errors.Join(os.RemoveAll(dir), os.RemoveAll(job.logPath), os.MkdirAll(job.Path(""), 0o700)); err != nil {
		return Build{}, err
	}
	if err := r.Build(ctx, job); err != nil {
		return Build{}, err
	}
	b, err := seal(job.Path(""))
	if err != nil {
		return Build{}, err
	}
	b.dir = dir
	return b, durable.Rename(job.Path(""), dir)
}

// seal syncs the files in dir and writes their record.
func seal(dir string) (Build, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return Build{}, err
	}
	b := Build{Sizes: map[string]int64{}}
	digest := sha256.New()
	for _, e := range entries {
		f, err := os.Open(filepath.Join(dir, e.Name()))
		if err != nil {
			return Build{}, err
		}
		size, err := io.Copy(digest, f)
		if err := errors.Join(err, f.Chmod(0o444), f.Sync(), f.Close()); err != nil {
			return Build{}, err
		}
		fmt.Fprintf(digest, "%q %d", e.Name(), size)
		b.Sizes[e.Name()] = size
	}
	b.ID = fmt.Sprintf("%.10x", digest.Sum(nil))
	return b, durable.WriteRecord(filepath.Join(dir, recordFile), recordFormat, b)
}
