// Package gitsync brings repositories into workspaces, and work back out. All
// that needs a credential is done on the host, and no path of a repository's
// tree is ever made there.
package gitsync

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/broker"
	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/gitaddr"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/tenancy"
	"sbx/internal/state/checkouts"
)

// dirtyPatience bounds a look that is only worth a notice.
const dirtyPatience = 3 * time.Second

// A Request names a repository, and says where on the host to work on it.
type Request struct {
	// Source is a URL, an scp-style address or an absolute path.
	Source string
	// Ref is a branch, a tag, a full ref name or a commit. Empty means the one
	// in a browser's address, or else the source's HEAD.
	Ref string
	// Depth, unless it is 0, limits the history to that many commits of Ref.
	Depth int
	// Dirty carries the uncommitted changes of a local source.
	Dirty bool
	// Trust lets a local source have another path on the host as its origin.
	Trust bool

	// Env is the environment for the host's git. Nil means this process's.
	Env []string
	// Cache is the directory of the mirrors. The caller removes Scratch when it is done.
	Cache, Scratch string

	patience time.Duration
	detached bool
}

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

	*job
	from *remote.Remote
	// origin is from, or the origin of a local clone. It is nil if sbx cannot reach that.
	origin *remote.Remote
	source checkouts.Source

	store   remote.Store
	view    hostgit.View
	objects *hostgit.Objects
	cache   treeCache

	refs      refs
	ownOrigin bool
	// tree is the working tree and staged the index. They differ from HEAD's only by carried changes.
	tree, staged plumbing.Hash
	changes      []string
	submodules   []submodule
	identity     Identity
}

// A job is what a checkout shares with its submodules.
type job struct {
	ctx     context.Context
	options remote.Options
	scratch string
	depth   int
	dirty   bool
	trust   bool
	skipLFS bool
	// hasLFS says that WriteTar has met a file in Git LFS.
	hasLFS bool
	// detached leaves the broker out of the checkout's configuration.
	detached bool
	// modules counts the submodules so far.
	modules int
}

// IsLocal reports whether source is a path rather than a URL or an scp-style
// address. A file:// URL is not a path.
func IsLocal(source string) bool { return gitaddr.IsPath(source) }

// IsOnHost is IsLocal for file URLs too.
func IsOnHost(source string) bool {
	a, err := gitaddr.Parse(source)
	return IsLocal(source) || err == nil && a.Scheme == "file"
}

// Redact returns source without its credentials.
func Redact(source string) string { return gitaddr.Redact(source) }

// Prune deletes the mirrors in cache that are not in use.
func Prune(cache string) error { return remote.Prune(cache) }

// Clone brings a repository and its submodules to the host. With a warm mirror
// that costs one question to the server. The checkout can be read until ctx ends.
func Clone(ctx context.Context, req Request) (*Checkout, error) {
	a, err := gitaddr.Parse(req.Source)
	if err != nil {
		return nil, err
	}
	git, err := hostgit.New(req.Env)
	if err != nil {
		return nil, err
	}
	j := &job{ctx: ctx, scratch: req.Scratch, depth: req.Depth, dirty: req.Dirty, trust: req.Trust, detached: req.detached}
	j.options = remote.Options{Git: git, Cache: req.Cache, Credentials: map[string]remote.Credential{}, Patience: req.patience}
	j.skipLFS, _ = strconv.ParseBool(git.Getenv("GIT_LFS_SKIP_SMUDGE"))

	progress.Step(ctx, "Fetching %s", a.Public)
	r, listing, err := remote.Open(ctx, a, j.options)
	if err != nil {
		return nil, err
	}
	leftBehind := make(chan bool, 1)
	go func() { leftBehind <- r.Local != nil && !req.Dirty && hasChanges(ctx, r.Local) }()

	c := j.newCheckout(r)
	if c.origin != nil && c.origin != r && tenancy.Name() == "" {
		progress.Notice(ctx, "git in the workspace can reach %s, the origin of %s, with your credentials", c.origin.Address.Public, r.Address.Public)
	}
	if c.origin != nil {
		if a := c.origin.Address; a.IsHTTP() && a.User+a.Password != "" {
			j.options.Credentials[remote.Site(a)] = remote.Credential{User: a.User, Password: a.Password}
		}
	}
	c.identity = c.findIdentity()
	if err := c.fill(listing, req.Ref, 0); err != nil {
		return nil, err
	}
	if <-leftBehind {
		progress.Notice(ctx, "uncommitted changes in %s were left behind; add --dirty to copy them into the workspace", r.Local.Root)
	}
	return c, context.Cause(ctx)
}

func hasChanges(ctx context.Context, local *remote.Local) bool {
	ctx, cancel := context.WithTimeout(ctx, dirtyPatience)
	defer cancel()
	changes, _ := local.Changes(ctx, false)
	return len(changes) > 0
}

func (j *job) newCheckout(r *remote.Remote) *Checkout {
	c := &Checkout{job: j, from: r, origin: r, Name: r.Address.Name(), Origin: r.Address.Public}
	if r.Local != nil && r.Local.Origin != "" && !j.trust {
		// Its configuration may have come out of an archive, and could name any of the user's repositories.
		if a, err := gitaddr.Parse(r.Local.Origin); err == nil && a.Scheme == "file" {
			progress.Notice(j.ctx, "`git push` in the workspace goes to %s, not to that repository's origin %.200q; an origin that is a path on this host is used only with --trust", r.Address.Public, a.Public)
			r.Local.Origin = ""
		}
	}
	if r.Local != nil && r.Local.Origin != "" {
		c.Origin, c.origin = gitaddr.Redact(r.Local.Origin), nil
		if a, err := gitaddr.Parse(r.Local.Origin); err == nil {
			// The checkout needs nothing from it.
			if c.origin, err = remote.New(j.ctx, a, false, j.options); problem.Is(err, problem.Forbidden) {
				progress.Notice(j.ctx, "the host will not fetch or push for the workspace, because %v; `sbx git pull` brings its work back", err)
			}
		}
	}
	if c.origin != nil {
		c.source.Place = broker.PlaceOf(c.origin)
	}
	return c
}

// fill fetches the objects and works out the refs. nesting counts the repositories above this one.
func (c *Checkout) fill(listing remote.Listing, ref string, nesting int) error {
	o := newOffer(c.from, listing)
	head, err := o.choose(c.ctx, ref, c.from.Address.Page)
	if err != nil {
		return err
	}
	c.refs, c.Ref, c.ownOrigin = o.refsFor(head), head.name, o.ownOrigin
	empty := head.hash.IsZero() && head.prefix == ""
	if empty {
		progress.Notice(c.ctx, "%s is an empty repository", o.where)
		if c.from.Local != nil {
			c.store.GitDir = c.from.Local.CommonDir
		}
	} else if err := c.fetch(listing, o.want(head, c.depth)); errors.Is(err, remote.ErrNoSuchObject) {
		return o.unknown(cmp.Or(head.prefix, head.name))
	} else if err != nil {
		return err
	}
	if c.view, err = c.options.Git.NewView(c.scratch, c.store.GitDir); err != nil {
		return err
	}
	c.objects = c.view.Objects(c.ctx)
	if !empty {
		if err := c.checkOut(o, head); err != nil {
			return err
		}
	}
	if c.dirty && c.from.Local != nil {
		if err := c.carryChanges(o.head); err != nil {
			return err
		}
	}
	c.findLFS()
	return c.addSubmodules(nesting)
}

func (c *Checkout) fetch(listing remote.Listing, want remote.Want) (err error) {
	c.store, err = c.from.Fetch(c.ctx, listing, want)
	if errors.Is(err, remote.ErrNoSuchObject) && want.Depth > 0 {
		// Some servers send only what a ref names.
		want.Depth = 0
		c.store, err = c.from.Fetch(c.ctx, listing, want)
	}
	if c.depth > 0 || !want.Commit.IsZero() {
		c.store.Pack = ""
	}
	return err
}

func (c *Checkout) checkOut(o offer, head target) error {
	commit, err := o.commitOf(c.objects, head)
	if err != nil {
		return err
	}
	tree, err := c.objects.Stat(commit.String() + "^{tree}")
	if err != nil {
		return c.unreadable(err)
	}
	c.Commit, c.tree, c.staged = commit.String(), tree.Hash, tree.Hash
	c.Ref = cmp.Or(c.Ref, c.Commit)
	if c.depth > 0 {
		c.refs.narrow(head)
	}
	c.refs.markSafe(commit)
	return nil
}

// carryChanges takes the index and the working tree of a local source in place of HEAD's tree.
func (c *Checkout) carryChanges(head plumbing.Hash) error {
	local := c.from.Local
	changes, err := local.Changes(c.ctx, true)
	if err != nil || len(changes) == 0 {
		return err
	}
	if c.Commit != "" && c.Commit != head.String() {
		return problem.New(problem.Invalid, "the uncommitted changes in %s were not made on %s, so --dirty cannot apply them", local.Root, c.Ref).Next("leave out --ref or --dirty")
	}
	c.changes = slices.DeleteFunc(changes, func(path string) bool {
		nested := strings.HasSuffix(path, "/")
		if nested {
			progress.Notice(c.ctx, "%s is a repository of its own, and was left behind: --dirty does not copy nested repositories", path)
		}
		return nested
	})
	staged, working, err := local.Capture(c.ctx, c.view, c.changes)
	c.staged, c.tree = cmp.Or(staged, c.staged), working
	return err
}

// Key covers all that WriteTar writes, except the refs that `git fetch` brings up to date.
// Tags are covered, because a fetch deletes none.
func (c *Checkout) Key() string {
	own := maps.Clone(c.refs.hashes)
	maps.DeleteFunc(own, func(name string, _ plumbing.Hash) bool {
		return !c.ownOrigin && !strings.HasPrefix(name, heads) && !strings.HasPrefix(name, tags)
	})
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %q %s %s %d %t %q %q", c.Name, c.Ref, c.refs.branch, c.Commit, c.tree, c.staged, c.depth, c.skipLFS, c.config(), hostgit.PackedRefs(own))
	for _, sub := range c.submodules {
		fmt.Fprintf(sum, " %q %s", sub.path, sub.Key())
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// RefsKey covers the refs that Key leaves out.
func (c *Checkout) RefsKey() string {
	return fmt.Sprintf("%x", sha256.Sum256(hostgit.PackedRefs(c.refs.hashes)))
}
