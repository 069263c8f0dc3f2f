package mcp

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// The labels of what is made through the tools. Forks and snapshots inherit them.
const (
	scopeLabel   = "sbx.mcp"
	policyLabel  = "sbx.mcp.policy"
	workdirLabel = "sbx.mcp.workdir"
)

// policyOf covers what a workspace may reach. Secrets count by name and host, so that a value may change.
func policyOf(req api.CreateRequest) string {
	var grants []string
	for _, secret := range req.Secrets {
		grants = append(grants, secret.Name+"@"+strings.Join(secret.Hosts, ","))
	}
	text, _ := json.Marshal([]any{req.Egress, grants, req.Git.Push, req.Isolation}) // plain values
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

func (s *server) sees(labels map[string]string) bool {
	scope, made := labels[scopeLabel]
	return s.All || made && scope == s.Scope
}

// allows keeps an agent from getting around a policy with what it made under an earlier, looser one.
func (s *server) allows(name string, labels map[string]string) error {
	if s.All || labels[policyLabel] == s.policy {
		return nil
	}
	return problem.New(problem.Forbidden, "%s was made under another network policy than this server's", name).Next("delete it with remove or remove_snapshot, or ask the user to start the server as it was then")
}

// visible answers alike for a workspace that is hidden and for one that is not there.
func (s *server) visible(ctx context.Context, name string) (api.Workspace, error) {
	w, err := s.client.Get(ctx, name)
	if err == nil && !s.sees(w.Labels) || err != nil && sessionproto.Problem(err).Code == problem.NotFound {
		return api.Workspace{}, problem.New(problem.NotFound, "there is no workspace named %.100q", name).Next("call list to see them")
	}
	return w, err
}

func (s *server) usable(ctx context.Context, name string) (api.Workspace, error) {
	w, err := s.visible(ctx, name)
	if err == nil {
		err = s.allows(name, w.Labels)
	}
	return w, err
}

func (s *server) workspaces(ctx context.Context) ([]api.Workspace, error) {
	all, err := s.client.List(ctx)
	return slices.DeleteFunc(all, func(w api.Workspace) bool { return !s.sees(w.Labels) }), err
}

func (s *server) snapshots(ctx context.Context) ([]api.Snapshot, error) {
	all, err := s.client.Snapshots(ctx)
	return slices.DeleteFunc(all, func(snapshot api.Snapshot) bool { return !s.sees(snapshot.Labels) }), err
}

func (s *server) visibleSnapshot(ctx context.Context, name string) (api.Snapshot, error) {
	all, err := s.snapshots(ctx)
	if at := slices.IndexFunc(all, func(snapshot api.Snapshot) bool { return snapshot.Name == name }); at >= 0 {
		return all[at], nil
	}
	return api.Snapshot{}, cmp.Or(err, error(problem.New(problem.NotFound, "there is no snapshot named %.200q", name).Next("call list to see them")))
}

func (s *server) usableSnapshot(ctx context.Context, name string) (api.Snapshot, error) {
	snapshot, err := s.visibleSnapshot(ctx, name)
	if err == nil {
		err = s.allows(name, snapshot.Labels)
	}
	return snapshot, err
}
