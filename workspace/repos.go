package workspace

import (
	"context"
	"fmt"
	"path"

	"sbx/gitsync"
	"sbx/internal/fault"
	"sbx/internal/machine"
	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/pkg/api"
)

// repos are the repositories of a create, ready to go into a guest. There may be none.
//
//	r, err := m.fetchRepos(ctx, req, scratch)
//	r.describe(&contents, "")   // before contents is written and the guest launched
//	err = b.putRepos(w, r)      // after the launch
type repos struct {
	list []*gitsync.Checkout
	dirs []string // in the guest
	// captured says that the machine was restored from a capture that holds them.
	captured bool
}

// fetchRepos brings the request's repositories to the host. They can be read until ctx ends or scratch goes.
func (m *Manager) fetchRepos(ctx context.Context, req api.CreateRequest, scratch string) (*repos, error) {
	if req.Repo == "" && req.Ref != "" {
		return nil, problem.New(problem.Invalid, "--ref needs a repository").Next("add --repo URL")
	} else if req.Repo == "" {
		return &repos{}, nil
	}
	checkout, err := gitsync.Clone(ctx, req.Repo, req.Ref, scratch)
	return &repos{list: []*gitsync.Checkout{checkout}}, err
}

// first is the repository in which commands start, or nil.
func (r *repos) first() *gitsync.Checkout {
	if len(r.list) == 0 {
		return nil
	}
	return r.list[0]
}

// key is the same for two creates only if one's guest may stand in for the other's.
func (r *repos) key() (key string) {
	for _, c := range r.list {
		key += c.Key()
	}
	return key
}

// describe enters the repositories in the record of a machine, which is either
// new or restored from a capture of the same key. The first goes to firstDir, or
// if that is empty under /workspace, and becomes the working directory.
func (r *repos) describe(contents *machine.Record, firstDir string) {
	if len(r.list) == 0 {
		return
	}
	r.captured, r.dirs = contents.Repo != "", nil
	for _, c := range r.list {
		r.dirs = append(r.dirs, path.Join("/workspace", c.Name))
	}
	if firstDir != "" {
		r.dirs[0] = firstDir
	}
	contents.Repo, contents.Ref, contents.Config.Workdir = r.list[0].Origin, r.list[0].Ref, r.dirs[0]
}

// putRepos copies the repositories into a launched guest. In one that was
// restored with them, it only brings what the key leaves out up to date.
func (b *batch) putRepos(w *observed, r *repos) error {
	if len(r.list) == 0 || r.captured {
		return nil
	}
	if err := fault.At("checkout"); err != nil {
		return err
	}
	for i, c := range r.list {
		progress.Step(b.ctx, "Copying %s into %s", c.Name, w.name)
		if err := supervisor.Unpack(b.ctx, w.dir, r.dirs[i], c.WriteTar); err != nil {
			return fmt.Errorf("copy the repository into %s: %w", w.name, err)
		}
	}
	return nil
}
