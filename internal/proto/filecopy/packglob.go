package filecopy

import (
	"archive/tar"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
)

// A find is a match of a pattern, or a directory on the way to one.
type find struct {
	// file has no link in it, and name is for the archive.
	file, name string
	info       fs.FileInfo
	whole      bool
}

// packGlob writes the archive of a pattern's base, with nothing in it but the matches.
func packGlob(ctx context.Context, w io.Writer, pattern string) error {
	g, err := parseGlob(pattern)
	if err != nil {
		return err
	}
	var found []find
	if base, err := follow(expand(g.base), top); err == nil {
		found = g.search(base, g.start())
	}
	if len(found) == 0 {
		return problem.New(problem.NotFound, "nothing matches %s", absolute(expand(pattern))).Next("check the pattern; * stays within a directory, and **/ goes down any number")
	}
	var total int64
	for _, f := range found {
		if f.whole {
			total += measure(ctx, f.file)
		}
	}
	return pack(ctx, w, total, func(p *packer) (err error) {
		for _, f := range found {
			if f.whole {
				err = p.add(f.file, f.name, f.info)
			} else {
				header := p.header(f.name, f.info)
				header.Typeflag = tar.TypeDir
				err = p.archive.WriteHeader(header)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func follow(file, name string) (f find, err error) {
	if f.file, err = filepath.EvalSymlinks(file); err == nil {
		f.info, err = os.Stat(f.file)
	}
	f.name = name
	return f, err
}

// search gives dir and the finds in it, depth first, or nothing if it has no match. Like a shell, it passes over what it cannot read.
func (g glob) search(dir find, at place) []find {
	entries, _ := os.ReadDir(dir.file)
	found := []find{dir}
	for _, entry := range entries {
		next, whole := g.step(at, entry.Name(), func(part string) bool {
			if part == anyDepth {
				return entry.IsDir() // A link could lead in a circle.
			}
			// A name that exists as written, such as [id], is no pattern.
			_, exists := slices.BinarySearchFunc(entries, part, func(other fs.DirEntry, part string) int { return strings.Compare(other.Name(), part) })
			return part == entry.Name() || !exists
		})
		if !whole && len(next) == 0 {
			continue
		}
		f, err := follow(filepath.Join(dir.file, entry.Name()), dir.name+"/"+entry.Name())
		switch {
		case err != nil:
		case whole && (f.info.IsDir() || !g.dirsOnly):
			f.whole = true
			found = append(found, f)
		case f.info.IsDir():
			found = append(found, g.search(f, next)...)
		}
	}
	if len(found) == 1 {
		return nil
	}
	return found
}
