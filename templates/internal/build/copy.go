package build

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

// A copying is a COPY or an ADD with its variables expanded.
type copying struct {
	*stage
	in      dockerfile.Instruction
	flags   map[string]string
	exclude []string
	from    origin
	dest    string
	mode    *int64
	filter  rootfs.Filter
}

// An item is one source of a copying.
type item struct {
	key   string
	picks func(*store.Job) ([]pick, error)
	// unpack says that an archive among the picks is to be extracted.
	unpack bool
	// parents is the pattern, if the picks keep their directories.
	parents string
}

func (s *stage) copy(ctx context.Context, in dockerfile.Instruction) error {
	c := &copying{stage: s, in: in, flags: map[string]string{}}
	if err := c.readOptions(ctx); err != nil {
		return err
	}
	inputs := []string{c.dest, fmt.Sprintf("%q %q", c.flags, c.exclude)}
	var items []item
	for _, arg := range in.Args[:len(in.Args)-1] {
		it, err := c.item(ctx, arg)
		if err != nil {
			return at(in, err)
		}
		items, inputs = append(items, it), append(inputs, it.key)
	}
	return s.addLayer(ctx, in, inputs, func(job *store.Job, w io.Writer) error {
		return s.place(ctx, in, w, func(p *placer) error { return c.fill(ctx, job, p, items) })
	})
}

func (c *copying) readOptions(ctx context.Context) (err error) {
	in, vars := c.in, c.vars()
	for name, values := range in.Flags {
		for _, value := range values {
			if c.flags[name], err = in.Expand(value, vars); err != nil {
				return err
			}
			if name == "exclude" {
				c.exclude = append(c.exclude, c.flags[name])
			}
		}
	}
	if c.filter, err = newFilter(c.exclude); err != nil {
		return in.Fault("--exclude: %v", err)
	}
	if text := c.flags["chmod"]; text != "" {
		mode, err := strconv.ParseUint(text, 8, 12)
		if err != nil {
			return in.Fault("--chmod=%s is not a mode in octal", text).Next("write it as in --chmod=755")
		}
		c.mode = new(int64(mode))
	}
	if c.dest, err = in.Expand(in.Args[len(in.Args)-1], vars); err != nil {
		return err
	}
	c.dest = c.absolute(c.dest)
	c.from, err = c.origin(ctx, in, c.flags["from"])
	return err
}

func (c *copying) item(ctx context.Context, arg string) (item, error) {
	if doc, ok := c.in.Heredoc(arg); ok {
		text, err := c.in.ExpandHeredoc(doc, c.vars())
		return item{key: digest("text", doc.Name, text), picks: func(*store.Job) ([]pick, error) {
			return []pick{{"/" + doc.Name, rootfs.NewText(0o644, []byte(text))}}, nil
		}}, err
	}
	source, err := c.in.Expand(arg, c.vars())
	if err != nil {
		return item{}, err
	}
	if strings.Contains(source, "://") || strings.HasPrefix(source, "git@") {
		return c.download(ctx, source)
	}
	if c.flags["checksum"] != "" {
		return item{}, c.in.Fault("--checksum is for a URL")
	}
	it := item{unpack: c.in.Verb == "ADD", picks: func(*store.Job) ([]pick, error) { return c.from.pick(ctx, source) }}
	if c.flags["parents"] == "true" {
		it.parents = source
	}
	it.key, err = c.from.key(ctx, source, c.filter)
	return it, err
}

func (c *copying) fill(ctx context.Context, job *store.Job, p *placer, items []item) (err error) {
	p.mode, p.filter = c.mode, c.filter
	if p.budget, err = newBudget(job); err != nil {
		return err
	}
	if spec := c.flags["chown"]; spec != "" {
		if p.owner, err = findOwner(p.tree, spec); err != nil {
			return err
		}
	}
	for _, it := range items {
		picks, err := it.picks(job)
		if err != nil {
			return err
		}
		for _, from := range picks {
			if it.unpack && isArchive(from.node) {
				if from, err = c.unpack(ctx, job, from); err != nil {
					return err
				}
			}
			dest := c.dest
			switch {
			case it.parents != "":
				dest += "/" + keptPath(it.parents, from.name)
			case !from.node.IsDir() && (len(items) > 1 || len(picks) > 1 || p.isDir(dest)):
				dest += "/" + path.Base(from.name)
			}
			if err := p.put(ctx, from, dest); err != nil {
				return err
			}
		}
	}
	return nil
}

// keptPath is what --parents keeps of a pick's path: all that follows the pattern's /./, if it has one.
func keptPath(pattern, name string) string {
	dropped, _, ok := strings.Cut(pattern, "/./")
	if dropped = path.Join("/", dropped); !ok || dropped == "/" {
		return name
	}
	parts := strings.Split(name[1:], "/")
	return path.Join(parts[min(strings.Count(dropped, "/"), len(parts)):]...)
}

func isArchive(n *rootfs.Node) bool {
	if n.Header.Typeflag != tar.TypeReg {
		return false
	}
	file := n.Stream()
	defer file.Close()
	plain, _, err := rootfs.Decompress(file)
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}

// unpack gives an archive's tree as a directory.
func (c *copying) unpack(ctx context.Context, job *store.Job, archive pick) (pick, error) {
	budget, err := newBudget(job)
	if err != nil {
		return pick{}, err
	}
	file := archive.node.Stream()
	defer file.Close()
	plain, _, err := rootfs.Decompress(file)
	if err != nil {
		return pick{}, err
	}
	defer plain.Close()
	tree, cleaned := rootfs.New(), job.Temp("archive")
	c.cleanUp = append(c.cleanUp, tree.Close)
	// The tree keeps it open, and the next archive takes the name.
	defer os.Remove(cleaned)
	err = rootfs.Create(cleaned, func(w io.Writer) error { return rootfs.Clean(w, plain, budget.Expanding(archive.node.Header.Size)) })
	if err == nil {
		err = tree.Apply(ctx, cleaned)
	}
	if err != nil {
		return pick{}, fmt.Errorf("unpack %q: %w", archive.name[1:], err)
	}
	_, root, err := tree.Resolve("/", true)
	return pick{archive.name, root}, err
}
