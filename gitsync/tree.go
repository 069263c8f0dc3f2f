package gitsync

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/storage/filesystem"

	"sbx/internal/problem"
	"sbx/internal/progress"
)

const (
	// A few objects can describe a tree of billions of files.
	maxFiles     = 2_000_000
	maxPathBytes = 256 << 20 // of all paths together

	// These are Linux's.
	maxName = 255
	maxPath = 4095
)

// A file is an entry of the working tree. A directory comes before what is in it.
type file struct {
	path   string
	mode   filemode.FileMode
	hash   plumbing.Hash
	target string // of a symbolic link
	ends   lineEnds
}

type walker struct {
	ctx     context.Context
	store   *objectStore
	objects *filesystem.Storage
	where   string

	files           []file
	pathBytes       int
	submodules, lfs bool
}

// listFiles reads a tree and refuses one that could make whoever unpacks it
// write anywhere but at the listed paths.
func listFiles(ctx context.Context, store *objectStore, objects *filesystem.Storage, tree plumbing.Hash, where string) ([]file, error) {
	w := &walker{ctx: ctx, store: store, objects: objects, where: where}
	if err := w.walk("", tree, nil); err != nil {
		return nil, err
	}
	if w.submodules {
		progress.Notice(ctx, "submodules were not fetched; run `git submodule update --init --recursive` in the workspace")
	}
	if w.lfs {
		progress.Notice(ctx, "files in Git LFS are only pointers; install git-lfs and run `git lfs pull` in the workspace")
	}
	return w.files, nil
}

func (w *walker) walk(dir string, hash plumbing.Hash, rules []rule) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	tree, err := object.GetTree(w.objects, hash)
	if err != nil {
		return damaged(w.where, fmt.Errorf("tree %s: %w", hash, err))
	}
	for _, entry := range tree.Entries {
		if entry.Name == ".gitattributes" && entry.Mode.IsFile() && entry.Mode != filemode.Symlink {
			text, err := w.read(file{path: dir + entry.Name, hash: entry.Hash}, maxAttributes)
			if err != nil {
				return err
			}
			w.lfs = w.lfs || strings.Contains(text, "filter=lfs")
			rules = slices.Concat(rules, parseRules(dir, text))
			rules = rules[:min(len(rules), maxRules)]
			break
		}
	}

	seen := make(map[string]bool, len(tree.Entries))
	for _, entry := range tree.Entries {
		f := file{path: dir + entry.Name, mode: entry.Mode, hash: entry.Hash}
		w.pathBytes += len(f.path)
		switch {
		case len(w.files) >= maxFiles || w.pathBytes > maxPathBytes:
			return w.refuse(f, fmt.Sprintf("is beyond the limit of %d files and %d MiB of paths", maxFiles, maxPathBytes>>20))
		case entry.Name == "" || entry.Name == "." || entry.Name == ".." || strings.Contains(entry.Name, "/"):
			return w.refuse(f, "leaves its directory")
		case strings.EqualFold(entry.Name, ".git"):
			return w.refuse(f, "would overwrite git's own files")
		case seen[entry.Name]: // a link and then a directory of the same name
			return w.refuse(f, "is there twice")
		case len(entry.Name) > maxName || len(f.path) > maxPath:
			return w.refuse(f, "is too long")
		}
		seen[entry.Name] = true
		if err := w.add(f, rules); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) add(f file, rules []rule) error {
	switch f.mode {
	case filemode.Dir:
		w.files = append(w.files, f)
		return w.walk(f.path+"/", f.hash, rules)
	case filemode.Submodule:
		w.submodules = true
	case filemode.Symlink:
		target, err := w.read(f, maxPath+1)
		if err != nil {
			return err
		}
		if target == "" || len(target) > maxPath || strings.Contains(target, "\x00") {
			return w.refuse(f, "is a link with an impossible target")
		}
		f.target = target
		w.pathBytes += len(target)
	case filemode.Regular, filemode.Deprecated, filemode.Executable:
		if f.mode == filemode.Deprecated {
			f.mode = filemode.Regular
		}
		if !w.store.has(f.hash) {
			return damaged(w.where, fmt.Errorf("the content of %q is missing", f.path))
		}
		f.ends = lineEndsOf(f.path, rules)
	default:
		return w.refuse(f, "has the unknown mode "+f.mode.String())
	}
	w.files = append(w.files, f)
	return nil
}

func (w *walker) read(f file, limit int64) (string, error) {
	content, _, err := openBlob(w.objects, f.hash)
	if err != nil {
		return "", damaged(w.where, fmt.Errorf("%q: %w", f.path, err))
	}
	defer content.Close()
	data, err := io.ReadAll(io.LimitReader(content, limit))
	return string(data), err
}

func (w *walker) refuse(f file, why string) error {
	return problem.New(problem.Invalid, "cannot check out %s: the path %.200q %s", w.where, f.path, why).
		Next("choose another ref, and do not trust this one")
}

func openBlob(objects *filesystem.Storage, hash plumbing.Hash) (io.ReadCloser, int64, error) {
	blob, err := objects.EncodedObject(plumbing.BlobObject, hash)
	if err != nil {
		return nil, 0, err
	}
	content, err := blob.Reader()
	return content, blob.Size(), err
}
