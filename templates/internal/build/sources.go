package build

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"sbx/internal/base/problem"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

// A pick is a file or directory that an instruction names, under the path that it was named by.
type pick struct {
	name string
	node *rootfs.Node
}

// An origin is what COPY or a mount reads from.
type origin struct {
	title string
	files func(context.Context) (*rootfs.Tree, error)
	// id covers all its files. The context has none, so what is picked of it must be read.
	id string
}

// origin takes the value of a from option, which is empty for the context.
func (s *stage) origin(ctx context.Context, in dockerfile.Instruction, from string) (origin, error) {
	if from == "" {
		return origin{title: "the build context", files: s.contextFiles}, nil
	}
	other, err := s.source(ctx, in, from)
	if err != nil {
		return origin{}, err
	}
	return origin{title: from, files: other.files, id: other.id}, nil
}

// pick follows a link that is named, within the origin. A wildcard may match nothing.
func (o origin) pick(ctx context.Context, pattern string) ([]pick, error) {
	tree, err := o.files(ctx)
	if err != nil {
		return nil, err
	}
	if first, _, _ := strings.Cut(path.Clean(pattern), "/"); first == ".." && o.id == "" {
		return nil, problem.New(problem.Invalid, "%q is outside the build context", pattern).Next("move it in, or choose a context that holds it")
	}
	name := path.Join("/", pattern)
	if _, node, _ := tree.Resolve(name, true); node != nil {
		return []pick{{name, node}}, nil
	}
	if !strings.ContainsAny(pattern, "*?[") {
		missing := problem.New(problem.NotFound, "%s has no %q", o.title, pattern).Next("check the path")
		if o.id == "" {
			missing.Hint += "; what " + ignoreFile + " lists is left out, and links lead only to what is inside the context"
		}
		return nil, missing
	}
	return glob(tree, name)
}

func glob(tree *rootfs.Tree, pattern string) ([]pick, error) {
	_, root, _ := tree.Resolve("/", true)
	found := []pick{{"/", root}}
	for part := range strings.SplitSeq(pattern[1:], "/") {
		if _, err := path.Match(part, ""); err != nil {
			return nil, problem.New(problem.Invalid, "%q is not a pattern", pattern[1:]).Next("write [[] for a bracket")
		}
		var next []pick
		for _, dir := range found {
			for _, name := range dir.node.Names() {
				if matches, _ := path.Match(part, name); !matches {
					continue
				}
				if _, node, _ := tree.Resolve(path.Join(dir.name, name), true); node != nil {
					next = append(next, pick{path.Join(dir.name, name), node})
				}
			}
			// Links to the directories above make the matches multiply.
			if len(next) > rootfs.MaxEntries/10 {
				return nil, problem.New(problem.Invalid, "%q matches more than %d files", pattern[1:], rootfs.MaxEntries/10).Next("name their directory instead")
			}
		}
		found = next
	}
	return found, nil
}

// key changes whenever what the pattern picks does.
func (o origin) key(ctx context.Context, pattern string, filter rootfs.Filter) (string, error) {
	if o.id != "" {
		return store.Digest(o.id, pattern), nil
	}
	picks, err := o.pick(ctx, pattern)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	for _, p := range picks {
		fmt.Fprintf(sum, "pick %q\n", p.name)
		err := p.walk(ctx, filter, func(name string, n *rootfs.Node) error {
			fmt.Fprintf(sum, "%q ", name)
			return n.Fingerprint(sum)
		})
		if err != nil {
			return "", err
		}
	}
	return store.Digest(pattern, string(sum.Sum(nil))), nil
}

// walk visits the pick as ".", and then what is below it. The filter may be nil.
func (p pick) walk(ctx context.Context, filter rootfs.Filter, visit func(name string, n *rootfs.Node) error) error {
	return p.node.Walk(".", func(name string, n *rootfs.Node) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if filter != nil && (name != "." || !n.IsDir()) {
			judged := name
			if name == "." {
				judged = path.Base(p.name)
			}
			if excluded, _, err := filter(judged); excluded || err != nil {
				return err
			}
		}
		if err := visit(name, n); err != nil {
			return fmt.Errorf("copy %q: %w", path.Join(p.name, name)[1:], err)
		}
		return nil
	})
}
