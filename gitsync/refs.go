package gitsync

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"sbx/gitsync/internal/broker"
)

// refs are the checkout's own.
type refs struct {
	hashes map[string]plumbing.Hash
	// branch is the one checked out, or "" for a detached HEAD.
	branch string
	// originHead is origin's default branch, if that is known.
	originHead string
}

// refsFor maps the source's refs to the checkout's. The branches of a source
// that has an origin of its own stay local branches, so that what was never
// pushed does not look pushed.
func (o offer) refsFor(head target) refs {
	r := refs{hashes: map[string]plumbing.Hash{}}
	for name, hash := range o.refs {
		branch, isBranch := strings.CutPrefix(name, heads)
		switch {
		case name == tracking+"HEAD":
		case isBranch && !o.ownOrigin:
			r.hashes[tracking+branch] = hash
		case isBranch, strings.HasPrefix(name, tags), o.ownOrigin && strings.HasPrefix(name, tracking):
			r.hashes[name] = hash
		}
	}
	if head.isBranch {
		r.branch = head.name
		if !head.hash.IsZero() {
			r.hashes[heads+head.name] = head.hash
		}
	}

	if !o.ownOrigin {
		if _, found := r.hashes[tracking+o.branch]; found {
			r.originHead = o.branch
		}
	} else if hash, found := o.refs[tracking+"HEAD"]; found {
		o.branch = "" // where the user happens to be says nothing of origin's default
		for _, name := range o.under(tracking) {
			if r.originHead == "" && r.hashes[tracking+name] == hash {
				r.originHead = name
			}
		}
	}
	return r
}

// narrow drops all but the target, as git clone does for a shallow history.
func (r *refs) narrow(head target) {
	maps.DeleteFunc(r.hashes, func(name string, hash plumbing.Hash) bool {
		own := name == heads+head.name || name == tracking+head.name || name == tags+head.name
		return !own || hash != head.hash && !strings.HasPrefix(name, tracking)
	})
	if r.originHead != head.name {
		r.originHead = ""
	}
}

// markSafe notes what the checkout starts with, so that it never counts as work that could be lost.
func (r *refs) markSafe(head plumbing.Hash) {
	safe := []plumbing.Hash{head}
	for name, hash := range r.hashes {
		if branch, isBranch := strings.CutPrefix(name, heads); isBranch && r.hashes[tracking+branch] != hash {
			safe = append(safe, hash)
		}
	}
	for _, hash := range safe {
		r.hashes[onHost+hash.String()] = hash
	}
}

// tracked lists the branches that have one of their name at origin.
func (r refs) tracked() (branches []string) {
	if len(r.hashes) == 0 && r.branch != "" {
		return []string{r.branch} // so that the first push needs no arguments
	}
	for _, name := range slices.Sorted(maps.Keys(r.hashes)) {
		if branch, isBranch := strings.CutPrefix(name, heads); isBranch && !r.hashes[tracking+branch].IsZero() {
			branches = append(branches, branch)
		}
	}
	return branches
}

// config is the checkout's .git/config.
func (c *Checkout) config() (text []byte) {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	section := func(name, subsection string, pairs ...string) {
		if subsection != "" {
			name += ` "` + quote(subsection) + `"`
		}
		text = fmt.Appendf(text, "[%s]\n", name)
		for ; len(pairs) > 0; pairs = pairs[2:] {
			if pairs[1] != "" {
				text = fmt.Appendf(text, "\t%s = \"%s\"\n", pairs[0], quote(pairs[1]))
			}
		}
	}
	branches := "*"
	if c.depth > 0 && c.refs.branch != "" {
		branches = c.refs.branch
	}
	section("core", "", "repositoryformatversion", "0", "filemode", "true", "bare", "false", "logallrefupdates", "true")
	section("remote", "origin", "url", c.Origin, "fetch", "+"+heads+branches+":"+tracking+branches)
	for _, branch := range c.refs.tracked() {
		section("branch", branch, "remote", "origin", "merge", heads+branch)
	}
	section("push", "", "autosetupremote", "true")
	if c.identity != (Identity{}) {
		section("user", "", "name", c.identity.Name, "email", c.identity.Email)
	}
	if c.detached {
		return text
	}
	if c.source.Address != "" {
		section("url", c.source.URL(), "insteadof", c.Origin)
		// The broker has a whole file before it sends the first byte.
		section("lfs", "", "url", c.source.URL()+"/info/lfs", "locksverify", "false", "activitytimeout", "0")
	}
	section("http", broker.Root)
	text = append(text, "\tproxy =\n"...)
	for _, sub := range c.submodules {
		if sub.source.Address != "" {
			section("submodule", sub.name, "url", sub.source.URL())
		} else {
			section("submodule", sub.name, "url", sub.Origin)
		}
	}
	return text
}
