package gitsync

import (
	"fmt"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"

	"sbx/internal/base/problem"
)

const (
	// A few objects can describe a tree of billions of files.
	maxFiles     = 2_000_000
	maxPathBytes = 256 << 20 // of all paths together

	// These are Linux's.
	maxName = 255
	maxPath = 4095
)

// A file is an entry of a tree. A directory comes before what is in it.
type file struct {
	path   string
	mode   filemode.FileMode
	hash   plumbing.Hash
	target string // of a symbolic link
	// attributes are set by a converter.
	attributes
}

type walker struct {
	*Checkout
	files     []file
	pathBytes int
}

// listFiles reads a tree and refuses one that could make whoever unpacks it
// write anywhere but at the listed paths.
func (c *Checkout) listFiles(tree plumbing.Hash) ([]file, error) {
	w := &walker{Checkout: c}
	err := w.walk("", tree)
	return w.files, err
}

func (w *walker) walk(dir string, hash plumbing.Hash) error {
	entries, err := w.entries(hash)
	if err != nil {
		return err
	}
	seen := make(map[string]bool, len(entries))
	for _, entry := range entries {
		f := file{path: dir + entry.Name, mode: entry.Mode, hash: entry.Hash}
		w.pathBytes += len(f.path)
		switch why := badName(entry.Name); {
		case len(w.files) >= maxFiles || w.pathBytes > maxPathBytes:
			return w.refuse(f, fmt.Sprintf("is beyond the limit of %d files and %d MiB of paths", maxFiles, maxPathBytes>>20))
		case why != "":
			return w.refuse(f, why)
		case seen[entry.Name]: // a link and then a directory of the same name
			return w.refuse(f, "is there twice")
		case len(f.path) > maxPath:
			return w.refuse(f, "is too long")
		}
		seen[entry.Name] = true
		if err := w.add(f); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) add(f file) error {
	switch f.mode {
	case filemode.Dir:
		w.files = append(w.files, f)
		return w.walk(f.path+"/", f.hash)
	case filemode.Submodule:
	case filemode.Symlink:
		_, target, err := w.objects.Read(f.hash.String(), maxPath+1)
		if err != nil {
			return w.unreadable(err)
		}
		if f.target = string(target); f.target == "" || len(target) > maxPath || strings.Contains(f.target, "\x00") {
			return w.refuse(f, "is a link with an impossible target")
		}
		w.pathBytes += len(target)
	case filemode.Regular, filemode.Deprecated, filemode.Executable:
		if f.mode == filemode.Deprecated {
			f.mode = filemode.Regular
		}
	default:
		return w.refuse(f, "has the unknown mode "+f.mode.String())
	}
	w.files = append(w.files, f)
	return nil
}

func (f file) hasContent() bool { return f.mode == filemode.Regular || f.mode == filemode.Executable }

func (w *walker) refuse(f file, why string) error {
	return problem.New(problem.Invalid, "cannot check out %s: the path %.200q %s", w.from.Address.Public, f.path, why).
		Next("choose another ref, and do not trust this one")
}
