package build

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	mode "github.com/tonistiigi/dchapes-mode"

	"sbx/internal/base/progress"
	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/rootfs"
	"sbx/templates/internal/store"
)

// A copying is a COPY or an ADD with its variables expanded.
type copying struct {
	*stage
	*instructions.CopyCommand
	in dockerfile.Instruction
	// checksum and unpackFlag are those of an ADD. The second is nil unless it was given.
	checksum   string
	unpackFlag *bool

	from   origin
	dest   string
	mode   *mode.Set
	filter rootfs.Filter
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

func (s *stage) copy(ctx context.Context, c *copying) error {
	c.stage = s
	if err := c.readOptions(ctx); err != nil {
		return err
	}
	var items []item
	for _, source := range c.SourcePaths {
		it, err := c.item(ctx, source)
		if err != nil {
			return err
		}
		if c.unpackFlag != nil {
			it.unpack = *c.unpackFlag
		}
		items = append(items, it)
	}
	for _, doc := range c.SourceContents {
		items = append(items, item{key: store.Digest("text", doc.Path, doc.Data), picks: func(*store.Job) ([]pick, error) {
			return []pick{{"/" + doc.Path, rootfs.NewText(0o644, []byte(doc.Data))}}, nil
		}})
	}
	inputs := []string{c.dest, c.Chown, c.Chmod, c.checksum, fmt.Sprintf("%v %q", c.Parents, c.ExcludePatterns)}
	for _, it := range items {
		inputs = append(inputs, fmt.Sprint(it.key, it.unpack))
	}
	return s.addLayer(ctx, c.in, inputs, func(job *store.Job, w io.Writer) error {
		return s.place(ctx, c.in, w, func(p *placer) error { return c.fill(ctx, job, p, items) })
	})
}

func (c *copying) readOptions(ctx context.Context) (err error) {
	in, vars := c.in, c.vars()
	// BuildKit expands neither --exclude nor --from, and sbx has always done both.
	for i, pattern := range c.ExcludePatterns {
		if c.ExcludePatterns[i], err = in.Word(pattern, vars); err != nil {
			return err
		}
	}
	if c.From, err = in.Word(c.From, vars); err != nil {
		return err
	}
	if c.filter, err = newFilter(c.ExcludePatterns); err != nil {
		return in.Fault("--exclude: %v", err)
	}
	if c.Chmod != "" {
		set, err := mode.ParseWithUmask(c.Chmod, 0)
		if err != nil {
			return in.Fault("--chmod=%s is not a mode", c.Chmod).Next("write it as in --chmod=755 or --chmod=u+x")
		}
		c.mode = &set
	}
	c.dest = c.absolute(c.DestPath)
	c.from, err = c.origin(ctx, in, c.From)
	return err
}

func (c *copying) item(ctx context.Context, source string) (it item, err error) {
	if strings.Contains(source, "://") || strings.HasPrefix(source, "git@") {
		return c.download(ctx, source)
	}
	if c.checksum != "" {
		return item{}, c.in.Fault("--checksum is for a URL")
	}
	it = item{unpack: c.in.Verb == "ADD", picks: func(*store.Job) ([]pick, error) { return c.from.pick(ctx, source) }}
	if c.Parents {
		it.parents = source
	}
	it.key, err = c.from.key(ctx, source, c.filter)
	return it, err
}

func (c *copying) fill(ctx context.Context, job *store.Job, p *placer, items []item) (err error) {
	if p.budget, err = rootfs.BudgetIn(job.Path("")); err != nil {
		return err
	}
	if c.Chown != "" {
		if p.owner, err = findOwner(p.tree, c.Chown); err != nil {
			return err
		}
	}
	for _, it := range items {
		picks, err := it.picks(job)
		if err != nil {
			return err
		}
		for _, from := range picks {
			p.mode, p.filter = c.mode, c.filter
			if it.unpack && isArchive(from.node) {
				// As in Docker, only --chown reaches into an archive.
				p.mode, p.filter = nil, nil
				if c.mode != nil || len(c.ExcludePatterns) > 0 {
					progress.Notice(ctx, "%s: --chmod and --exclude do not apply to what an archive holds", c.in.Where)
				}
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

// decompressed gives read the contents of a file, with any compression undone.
func decompressed(n *rootfs.Node, read func(io.Reader) error) error {
	return pipe(n.CopyTo, func(file io.Reader) error {
		plain, _, err := rootfs.Decompress(file)
		if err != nil {
			return err
		}
		defer plain.Close()
		return read(plain)
	})
}

func isArchive(n *rootfs.Node) (is bool) {
	if n.Header.Typeflag == tar.TypeReg {
		// The copy will tell of a file that cannot be read.
		_ = decompressed(n, func(plain io.Reader) error {
			_, err := tar.NewReader(plain).Next()
			is = err == nil
			return err
		})
	}
	return is
}

// unpack gives an archive's tree as a directory.
func (c *copying) unpack(ctx context.Context, job *store.Job, archive pick) (pick, error) {
	budget, err := rootfs.BudgetIn(job.Path(""))
	if err != nil {
		return pick{}, err
	}
	tree, cleaned := rootfs.New(), job.Temp("archive")
	c.cleanUp = append(c.cleanUp, tree.Close)
	// The tree keeps it open, and the next archive takes the name.
	defer os.Remove(cleaned)
	err = decompressed(archive.node, func(plain io.Reader) error {
		return rootfs.Create(cleaned, func(w io.Writer) error { return rootfs.Clean(w, plain, budget.Expanding(archive.node.Header.Size)) })
	})
	if err == nil {
		err = tree.Apply(ctx, cleaned)
	}
	if err != nil {
		return pick{}, fmt.Errorf("unpack %q: %w", archive.name[1:], err)
	}
	_, root, err := tree.Resolve("/", true)
	return pick{archive.name, root}, err
}
