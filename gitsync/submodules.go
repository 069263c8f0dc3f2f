package gitsync

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/config"
	"github.com/go-git/go-git/v5/plumbing/object"

	"sbx/gitsync/internal/remote"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

const (
	maxSubmodules = 500
	maxNesting    = 8
	maxSettings   = 1 << 20 // bytes of .gitmodules or .lfsconfig
)

type submodule struct {
	name, path string
	*Checkout
}

func (c *Checkout) submoduleAt(path string) *Checkout {
	if at := slices.IndexFunc(c.submodules, func(sub submodule) bool { return sub.path == path }); at >= 0 {
		return c.submodules[at].Checkout
	}
	return nil
}

// entryAt finds a path in the working tree. It follows no link and enters no submodule.
func (c *Checkout) entryAt(path string) (object.TreeEntry, error) {
	entry := c.top().TreeEntry
	for part := range strings.SplitSeq(path, "/") {
		if entry.Mode != filemode.Dir || badName(part) != "" {
			return entry, fs.ErrNotExist
		}
		entries, err := c.entries(entry.Hash)
		if err != nil {
			return entry, err
		}
		at := slices.IndexFunc(entries, func(e object.TreeEntry) bool { return e.Name == part })
		if at < 0 {
			return entry, fs.ErrNotExist
		}
		entry = entries[at]
	}
	return entry, nil
}

// settings reads a file in the format of git's configuration, without following its includes.
func (c *Checkout) settings(name string) *config.Config {
	parsed := config.New()
	entry, err := c.entryAt(name)
	if err != nil || entry.Mode == filemode.Symlink {
		return parsed // a tree that cannot be read is reported when it is written
	}
	text, err := c.readBlob(entry.Hash, maxSettings)
	if err == nil {
		text = bytes.ReplaceAll(bytes.TrimPrefix(text, []byte("\ufeff")), []byte("\r\n"), []byte("\n"))
		err = config.NewDecoder(bytes.NewReader(text)).Decode(parsed)
	}
	if err != nil {
		progress.Notice(c.ctx, "%s of %s is ignored, because it cannot be read: %.200v", name, c.Name, err)
		return config.New()
	}
	return parsed
}

// addSubmodules leaves one that cannot be had empty and says why, since many
// repositories name some that only their authors may read.
func (c *Checkout) addSubmodules(nesting int) error {
	for _, module := range c.settings(".gitmodules").Section("submodule").Subsections {
		path := strings.TrimSuffix(module.Option("path"), "/")
		entry, err := c.entryAt(path)
		if err != nil || entry.Mode != filemode.Submodule || c.submoduleAt(path) != nil || module.Option("update") == "none" {
			continue
		}
		if c.modules++; c.modules > maxSubmodules || nesting >= maxNesting {
			return problem.New(problem.Invalid, "%s has more than %d submodules, or nests them more than %d deep", c.Origin, maxSubmodules, maxNesting).
				Next("create the workspace without it and clone it inside")
		}
		sub, err := c.cloneSubmodule(module, path, entry.Hash, nesting)
		if c.ctx.Err() != nil {
			return context.Cause(c.ctx)
		} else if c.modules > maxSubmodules || problem.Is(err, problem.NoRoom) {
			return err
		} else if err != nil {
			p := problem.From(err)
			progress.Notice(c.ctx, "the submodule %.200q was left empty: %s", path, strings.TrimSuffix(p.Message+"; "+p.Hint, "; "))
			continue
		}
		c.submodules = append(c.submodules, submodule{module.Name, path, sub})
	}
	return nil
}

func (c *Checkout) cloneSubmodule(module *config.Subsection, path string, commit plumbing.Hash, nesting int) (*Checkout, error) {
	if module.Name == "" || strings.ContainsFunc(module.Name, unicode.IsControl) {
		return nil, errors.New("its name is empty or has a control character")
	}
	r, err := c.checkedOutAt(path)
	if r == nil && err == nil {
		if c.origin == nil {
			return nil, errors.New("it is not checked out on the host")
		}
		r, err = c.origin.Related(c.ctx, module.Option("url"))
	}
	if err != nil {
		return nil, err
	}
	progress.Step(c.ctx, "Fetching %s", r.Address.Public)
	listing, cached := r.Cached(c.ctx, commit, c.depth)
	if !cached {
		if listing, err = r.List(c.ctx); err != nil {
			return nil, err
		}
	}
	sub := c.newCheckout(r)
	sub.identity, sub.source.FetchOnly = c.identity, true
	return sub, sub.fill(listing, commit.String(), nesting+1)
}

// checkedOutAt gives the submodule that the user has in a local working tree, or nil.
func (c *Checkout) checkedOutAt(path string) (*remote.Remote, error) {
	if c.from.Local == nil || c.from.Local.Bare {
		return nil, nil
	}
	dir := filepath.Join(c.from.Local.Root, path)
	// On another branch, the path may be a link to anywhere.
	resolved, _ := filepath.EvalSymlinks(dir)
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err != nil || resolved != dir {
		return nil, nil
	}
	return remote.New(c.ctx, gitaddr.Address{Scheme: "file", Path: dir}, false, c.options)
}
