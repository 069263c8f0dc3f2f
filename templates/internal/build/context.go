package build

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/textfile"
	"sbx/templates/internal/rootfs"
)

const ignoreFile = ".dockerignore"

// contextFiles lists the build context, once. From then on its paths and links
// are resolved in that list, so none can lead to the rest of the host.
func (b *builder) contextFiles(ctx context.Context) (*rootfs.Tree, error) {
	if b.context != nil {
		return b.context, nil
	}
	tree := rootfs.New()
	if b.Context != "" {
		progress.Step(ctx, "Reading the build context")
		if err := b.addContext(ctx, tree); err != nil {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			return nil, problem.New(problem.Invalid, "cannot read the build context: %w", err).Next("mend that, or list what is not needed in %s", ignoreFile)
		}
	}
	for name, text := range b.Files {
		if err := tree.Put(name, rootfs.NewText(0o644, text)); err != nil {
			return nil, err
		}
	}
	b.context = tree
	return tree, nil
}

func (b *builder) addContext(ctx context.Context, tree *rootfs.Tree) error {
	root, err := os.OpenRoot(b.Context)
	if err != nil {
		return err
	}
	b.cleanUp = append(b.cleanUp, func() { root.Close() })
	rules := b.Ignore
	if rules == nil {
		if rules, err = readIgnoreFile(root); err != nil {
			return err
		}
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(rules))
	if err != nil {
		return err
	}
	filter, err := newFilter(patterns)
	if err != nil {
		return errors.New(ignoreFile + ": " + err.Error())
	}
	return tree.AddDir(ctx, root, filter)
}

func readIgnoreFile(root *os.Root) ([]byte, error) {
	f, err := root.OpenFile(ignoreFile, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > textfile.MaxBytes {
		return nil, errors.New(ignoreFile + " is not a regular file of at most 1 MiB")
	}
	rules, err := io.ReadAll(f)
	if bytes.IndexByte(rules, 0) >= 0 {
		// No rule would match, and what it is meant to keep out would go into the image.
		return nil, errors.New(ignoreFile + " is not UTF-8 text")
	}
	return rules, err
}

func newFilter(patterns []string) (rootfs.Filter, error) {
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, err
	}
	return func(name string) (excluded, enter bool, err error) {
		excluded, err = matcher.MatchesOrParentMatches(name)
		return excluded, matcher.Exclusions(), err
	}, nil
}
