package devcontainer

import (
	"archive/tar"
	"context"
	"io/fs"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sbx/templates/internal/dockerfile"
)

const ignoreFile = ".dockerignore"

// writeContext puts into dir as much of a build's context as its Dockerfile can
// read. The context is often the whole repository for the sake of one file, and
// writing all of it would cost more than a create that finds everything cached.
func (b *build) writeContext(ctx context.Context, dir, text string) error {
	from := b.context
	want := namedSources(text)
	if hasLinks(from, want) {
		want = everything
	}
	return fillDirectory(dir, maxTreeBytes, func(to *directory) error {
		if err := to.copyTree(ctx, from.tree, from.name, want); err != nil {
			return err
		}
		// A Dockerfile's own list takes the place of the context's.
		if own, err := readText(b.dockerfile.tree, b.dockerfile.name+ignoreFile, ignoreFile); err == nil {
			return to.add(&tar.Header{Typeflag: tar.TypeReg, Name: ignoreFile, Size: int64(len(own))}, strings.NewReader(own))
		}
		return nil
	})
}

// namedSources reports which entries at the top of a context a Dockerfile may read.
func namedSources(text string) func(name string) bool {
	all, err := dockerfile.Instructions("", text)
	if err != nil {
		// The build tells of it.
		return func(string) bool { return false }
	}
	patterns := []string{ignoreFile}
	for _, in := range all {
		var sources []string
		switch c := in.Command.(type) {
		case *instructions.OnbuildCommand:
			return everything
		case *instructions.AddCommand:
			sources = c.SourcePaths
		case *instructions.CopyCommand:
			// A variable may turn out to be empty.
			if c.From == "" || strings.Contains(c.From, "$") {
				sources = c.SourcePaths
			}
		case *instructions.RunCommand:
			if c.Expand(func(word string) (string, error) { return word, nil }) != nil {
				return everything
			}
			for _, m := range instructions.GetMounts(c) {
				if m.Type == instructions.MountTypeBind && m.From == "" {
					sources = append(sources, m.Source)
				}
			}
		}
		for _, source := range sources {
			top, _, _ := strings.Cut(path.Clean("/" + source)[1:], "/")
			if top == "" || strings.ContainsAny(source, "$\"'\\`") || strings.Contains(top, "**") {
				return everything
			}
			patterns = append(patterns, top)
		}
	}
	return func(name string) bool {
		for _, pattern := range patterns {
			if matches, err := path.Match(pattern, name); matches || err != nil || pattern == name {
				return true
			}
		}
		return false
	}
}

// hasLinks reports whether a wanted part of the context could lead to another.
func hasLinks(from place, want func(string) bool) (found bool) {
	entries, _ := fs.ReadDir(from.tree, from.name) // the copy tells of errors
	for _, top := range entries {
		if !want(top.Name()) {
			continue
		}
		if top.Type() == fs.ModeSymlink {
			return true
		}
		files := 0
		_ = fs.WalkDir(from.tree, path.Join(from.name, top.Name()), func(_ string, e fs.DirEntry, err error) error {
			if files++; err != nil || e.Type() == fs.ModeSymlink || files > maxFiles {
				found = true
				return fs.SkipAll
			}
			return nil
		})
		if found {
			break
		}
	}
	return found
}
