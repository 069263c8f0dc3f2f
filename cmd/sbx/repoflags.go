package main

import (
	"fmt"

	"github.com/spf13/pflag"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// repoFlags are the flags of a create that tell of repositories.
type repoFlags struct {
	repos, push []string
	// refs are by the index of the --repo before each.
	refs  map[int]string
	depth string
	dirty bool
}

func (o *repoFlags) register(flags *pflag.FlagSet) {
	o.refs = map[int]string{}
	flags.StringArrayVar(&o.repos, "repo", nil, "clone this Git `URL` or local path into the workspace; may be repeated")
	flags.Func("ref", "check out this branch, tag or `commit` of the --repo before it", func(ref string) error {
		o.refs[max(len(o.repos)-1, 0)] = ref
		return nil
	})
	flags.StringVar(&o.depth, "depth", "", "fetch only this `number` of commits")
	flags.BoolVar(&o.dirty, "dirty", false, "carry a local repository's uncommitted and untracked files along")
	flags.StringArrayVar(&o.push, "push", nil, "let it push all branches, none, or those that match a `GLOB` (default all)")
}

func (o *repoFlags) apply(req *api.CreateRequest) (err error) {
	req.Ref, req.Git.Dirty = o.refs[0], o.dirty
	for i, repo := range o.repos {
		if repo, err = absoluteRepo(repo); err != nil {
			return err
		} else if i == 0 {
			req.Repo = repo
		} else {
			req.Git.More = append(req.Git.More, api.Repository{Repo: repo, Ref: o.refs[i]})
		}
	}
	for i, rule := range o.push {
		// An unset shell variable must not mean all.
		if rule == "" {
			return problem.New(problem.Invalid, "--push is empty").Next("give all, none, or a pattern such as 'agent/*'")
		} else if i > 0 {
			req.Git.Push += ","
		}
		req.Git.Push += rule
	}
	if o.depth != "" {
		if req.Git.Depth, err = parseCount(o.depth); err != nil {
			return fmt.Errorf("--depth: %w", err)
		}
	}
	return nil
}
