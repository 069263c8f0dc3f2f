// Package gitsync brings repositories into workspaces. All of the work is done
// on the host, so no credential enters a guest, and no file of a repository's
// tree is ever written on the host.
package gitsync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/address"
	"sbx/gitsync/internal/remote"
	"sbx/internal/progress"
)

// patience is how long a server may send nothing. git's own sends a sign of
// life every five seconds while it prepares a pack.
const patience = time.Minute

// A Checkout is a repository that is ready to be unpacked in a guest.
type Checkout struct {
	// Name is a directory name, of ASCII letters, digits, '.', '_' and '-'.
	Name string
	// Origin is the address of the remote "origin", without credentials.
	Origin string
	// Ref is the branch or tag that is checked out, or else the commit.
	Ref string
	// Commit is HEAD in full. It is "" for an empty repository.
	Commit string

	objects objectStore
	refs    refs
	shallow []plumbing.Hash
	files   []file
	tree    plumbing.Hash
}

// IsLocal reports whether source is a path rather than a URL or an scp-style
// address. A file:// URL is not a path.
func IsLocal(source string) bool { return address.IsPath(source) }

// Redact returns source without its credentials.
func Redact(source string) string { return address.Redact(source) }

// Clone fetches the branches and tags of source, which is a URL, an scp-style
// address or an absolute path. ref is a branch, a tag, a full ref name or a
// commit; "" means the one in a browser's address, or else the source's HEAD.
//
// The checkout lives in a new directory under scratchDir, which the caller
// removes when it is done. A failed Clone leaves nothing there.
func Clone(ctx context.Context, source, ref, scratchDir string) (*Checkout, error) {
	return clone(ctx, source, ref, scratchDir, remote.Options{Patience: patience})
}

func clone(ctx context.Context, source, ref, scratchDir string, options remote.Options) (_ *Checkout, err error) {
	a, err := address.Parse(source)
	if err != nil {
		return nil, err
	}
	progress.Step(ctx, "Cloning %s", a.Public)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	local, dirty := &remote.Local{}, make(chan bool, 1)
	if a.Scheme == "file" {
		if local, err = remote.FindLocal(ctx, a.Path); err != nil {
			return nil, err
		}
		a.Path, a.Public = local.GitDir, local.Root
		go func() { dirty <- local.Dirty(ctx) }()
	} else {
		dirty <- false
	}
	r, err := remote.Open(ctx, a, options)
	if err != nil {
		return nil, err
	}
	defer r.Close()

	if err := os.MkdirAll(scratchDir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(scratchDir, "clone-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			os.RemoveAll(dir)
		}
	}()

	a = r.Address
	c := &Checkout{Origin: local.Origin, objects: objectStore{dir: dir}}
	if c.Origin == "" {
		c.Origin = a.Public
	}
	if a.Scheme == "file" {
		a.Path = local.Root
	}
	c.Name = a.Name()
	if err := c.fill(ctx, r, newOffer(r, local), ref); err != nil {
		return nil, err
	}
	if <-dirty {
		progress.Notice(ctx, "uncommitted changes in %s were left behind", local.Root)
	}
	return c, ctx.Err()
}

// fill fetches the objects and works out the refs and the files.
func (c *Checkout) fill(ctx context.Context, r *remote.Remote, o offer, ref string) error {
	head, err := o.choose(ctx, ref, r.Address.Page)
	if err != nil {
		return err
	}
	c.refs, c.Ref = o.refsFor(head), head.name
	wants := o.wants(c.refs, head, r.TakesAnyCommit())
	if len(wants) == 0 {
		progress.Notice(ctx, "%s is an empty repository", o.where)
		return nil
	}
	if err := c.objects.fetch(ctx, r, wants); errors.Is(err, remote.ErrNoSuchObject) && head.prefix != "" {
		return o.unknown(head.prefix)
	} else if err != nil {
		return err
	}

	objects := c.objects.open()
	defer objects.Close()
	for _, hash := range r.Refs.Shallows {
		if c.objects.has(hash) {
			c.shallow = append(c.shallow, hash)
		}
	}
	commit, err := o.commitOf(objects, head)
	if err != nil {
		return err
	}
	for _, hash := range wants {
		if !c.objects.has(hash) {
			return damaged(o.where, fmt.Errorf("%s is missing", hash))
		}
	}
	c.Commit, c.tree = commit.Hash.String(), commit.TreeHash
	if c.Ref == "" {
		c.Ref = c.Commit
	}
	c.files, err = listFiles(ctx, &c.objects, objects, commit.TreeHash, o.where)
	return err
}
