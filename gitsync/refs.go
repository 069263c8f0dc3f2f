package gitsync

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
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

// packed gives all refs as one file, so that no ref's name becomes a path.
func (r refs) packed() (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(r.hashes)) {
		text = fmt.Appendf(text, "%s %s\n", r.hashes[name], name)
	}
	return text
}

func (r refs) config(origin string) []byte {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	text := fmt.Appendf(nil, `[core]
	repositoryformatversion = 0
	filemode = true
	bare = false
	logallrefupdates = true
[remote "origin"]
	url = "%s"
	fetch = +refs/heads/*:refs/remotes/origin/*
`, quote(origin))

	var tracked []string
	for name := range r.hashes {
		if branch, isBranch := strings.CutPrefix(name, heads); isBranch && !r.hashes[tracking+branch].IsZero() {
			tracked = append(tracked, branch)
		}
	}
	if len(r.hashes) == 0 && r.branch != "" {
		tracked = []string{r.branch} // so that the first push needs no arguments
	}
	slices.Sort(tracked)
	for _, branch := range tracked {
		text = fmt.Appendf(text, "[branch \"%[1]s\"]\n\tremote = origin\n\tmerge = \"refs/heads/%[1]s\"\n", quote(branch))
	}
	return text
}
