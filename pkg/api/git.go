package api

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// GitOptions are the parts of a [CreateRequest] that go beyond one plain clone.
type GitOptions struct {
	// More are checked out beside the request's Repo.
	More []Repository `json:"more,omitempty"`
	// Depth limits each history to that many commits of its ref. 0 is all of it.
	Depth int `json:"depth,omitempty"`
	// Dirty carries the uncommitted changes of the local repositories.
	Dirty bool `json:"dirty,omitempty"`
	// Push is "all", "none", or patterns of branch names with commas between
	// them. Empty means "all", or with From what the snapshot had.
	Push string `json:"push,omitempty"`
}

// A Repository is a URL or an absolute path on the daemon's host, and what to check out.
type Repository struct {
	Repo string `json:"repo"`
	Ref  string `json:"ref,omitempty"`
}

// GitState is a checkout as it was last seen. All but Dir and Origin is the guest's word.
type GitState struct {
	Dir string `json:"dir"`
	// Origin is empty for a linked worktree or a submodule of one of the workspace's repositories.
	Origin string `json:"origin"`
	// Branch is empty for a detached HEAD, and Commit for a branch that has none yet.
	Branch   string `json:"branch"`
	Commit   string `json:"commit"`
	Upstream string `json:"upstream"`
	Ahead    int    `json:"ahead"`
	Behind   int    `json:"behind"`
	// Dirty counts the changed and untracked paths. DirtyFiles names the first 100.
	Dirty      int      `json:"dirty"`
	DirtyFiles []string `json:"dirty_files"`
	Stashes    int      `json:"stashes"`
	// Unpushed counts, by branch, the commits that neither a remote nor the host has.
	Unpushed  map[string]int `json:"unpushed"`
	CheckedAt time.Time      `json:"checked_at"`
	// Problem says why the last look failed. The rest is then from the one before.
	Problem string `json:"problem,omitempty"`
}

// Summary is the state in a few characters, as "main +2 -1 *3": ahead, behind and dirty.
func (s GitState) Summary() string {
	words := []string{cmp.Or(s.Branch, s.Commit[:min(len(s.Commit), 12)])}
	for i, n := range []int{s.Ahead, s.Behind, s.Dirty} {
		if n > 0 {
			words = append(words, fmt.Sprintf("%c%d", "+-*"[i], n))
		}
	}
	return strings.Join(words, " ")
}

// Head is the summary of the workspace's first checkout, or the ref that it was created at.
func (w Workspace) Head() string {
	if len(w.Git) == 0 {
		return w.Ref
	}
	return cmp.Or(w.Git[0].Summary(), w.Ref)
}

// Head is the branch or commit that the snapshot holds, or failing that the ref that its workspace was created at.
func (s Snapshot) Head() string {
	return cmp.Or(GitState{Branch: s.Branch, Commit: s.Commit}.Summary(), s.Ref)
}
