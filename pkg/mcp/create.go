package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// cloneLimit is in milliseconds.
const cloneLimit = 20 * 60 * 1000

type creation struct {
	Name     string `json:"name,omitempty" jsonschema:"lower-case letters, digits and hyphens"`
	Template string `json:"template,omitempty" jsonschema:"base, debian13, go, node, python, browser, code-interpreter-v1 (for run_code), code-interpreter-full (the same with R and Java) or desktop (for screenshot, click and so on)"`
	Snapshot string `json:"snapshot,omitempty" jsonschema:"start from this snapshot, with its processes"`
	Repo     string `json:"repo,omitempty" jsonschema:"the https URL of a public repository to clone; without it, the workspace has the user's repository if there is one"`
	Ref      string `json:"ref,omitempty" jsonschema:"the branch, tag or commit to check out"`
	Offline  bool   `json:"offline,omitempty" jsonschema:"cut the network off, once any repository is cloned"`
}

func (s *server) create(ctx context.Context, in creation) (workspace, error) {
	req, err := s.request(ctx, in)
	if err != nil {
		return workspace{}, err
	}
	var w api.Workspace
	if err := s.grow(ctx, 1, 0, func() (err error) {
		w, err = s.reporting(ctx).Create(ctx, req)
		return err
	}); err != nil {
		return workspace{}, err
	}
	if in.Repo != "" {
		err = s.clone(ctx, w, in)
	}
	if err == nil && in.Offline {
		w.Egress = api.EgressNone
		_, err = s.client.ChangeEgress(ctx, w.Name, api.EgressChange{Egress: api.Egress{Mode: api.EgressNone}})
	}
	if err != nil {
		// Nobody has been told of it.
		return workspace{}, errors.Join(err, s.client.Remove(context.WithoutCancel(ctx), w.Name, api.RemoveRequest{Force: true}))
	}
	return describe(w), nil
}

func (s *server) request(ctx context.Context, in creation) (api.CreateRequest, error) {
	invalid := func(cause, next string) (api.CreateRequest, error) {
		return api.CreateRequest{}, problem.New(problem.Invalid, "%s", cause).Next("%s", next)
	}
	req := s.Workspace
	req.Name, req.Labels = in.Name, map[string]string{}
	maps.Copy(req.Labels, s.Workspace.Labels)
	req.Labels[scopeLabel], req.Labels[policyLabel] = s.Scope, s.policy
	switch u, err := url.Parse(in.Repo); {
	case in.Snapshot != "" && in.Template+in.Repo+in.Ref != "":
		return invalid("a snapshot settles the template and the repository", "leave those out")
	case in.Snapshot != "":
		from, err := s.usableSnapshot(ctx, in.Snapshot)
		if dir := from.Labels[workdirLabel]; dir != "" {
			req.Labels[workdirLabel] = dir
		}
		return api.CreateRequest{Name: req.Name, From: in.Snapshot, Labels: req.Labels, Timers: req.Timers, Isolation: req.Isolation}, err
	case in.Repo != "" && (err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == ""):
		return invalid("repo is not an https URL", "give the URL of a public repository, or leave repo out; only the user can give this server one of the host's")
	case in.Repo != "":
		// The guest clones it, so there is nothing for "auto" to read.
		named := slices.DeleteFunc(slices.Clone(req.Tools), func(tool string) bool { return tool == "auto" })
		req.Repo, req.Ref, req.Git, req.Setup = "", "", api.GitOptions{}, api.Setup{OnStart: req.OnStart, Tools: named, Personal: req.Personal}
		req.Labels[workdirLabel] = "/workspace/" + cmp.Or(names.Slug(strings.TrimSuffix(path.Base(u.Path), ".git")), "repo")
	case in.Ref != "" && req.Trust:
		// Its devcontainer.json could be one that the agent has pushed.
		return invalid("the user has trusted one ref of the repository", "leave out ref, and check it out in the workspace")
	case in.Ref != "":
		req.Ref, req.Git.Dirty = in.Ref, false
	}
	if in.Template == "" {
		return req, nil
	}
	// One that the user has built may hold their files.
	all, err := s.client.Templates(ctx)
	if err == nil && !slices.ContainsFunc(all, func(t api.Template) bool { return t.Name == in.Template && t.Kind == "built-in" }) {
		return invalid("that is not a built-in template", "leave it out, or choose base, debian13, go, node, python, browser, code-interpreter-v1, code-interpreter-full or desktop")
	}
	req.Template, req.Image, req.Devcontainer = in.Template, "", ""
	return req, err
}

// clone runs in the guest, so it is under the egress policy and has none of the host's credentials.
func (s *server) clone(ctx context.Context, w api.Workspace, in creation) error {
	const script = `mkdir -p "$1" 2>/dev/null || { sudo mkdir -p "$1" && sudo chown "$(id -u):$(id -g)" "$1"; }
git clone --quiet -- "$2" "$1" && cd "$1" && { [ -z "$3" ] || git checkout --quiet "$3" --; }`
	fmt.Fprintln(newsOf(ctx), "Cloning the repository")
	said := &termtext.Clip{Tail: 2 << 10}
	exit, err := s.client.Run(ctx, w.Name, api.ExecRequest{
		Argv: []string{"sh", "-c", script, "sh", w.Labels[workdirLabel], in.Repo, in.Ref}, Env: map[string]string{"GIT_TERMINAL_PROMPT": "0"}, TimeoutMS: cloneLimit,
	}, client.Streams{Stderr: said})
	if err == nil && exit.Code != 0 {
		return problem.New(problem.Unavailable, "the clone failed: %s", bytes.TrimSpace(said.End())).Next("check the URL and the ref, and that the network policy allows that host")
	}
	return err
}
