package principal

import (
	"net/http"
	"strings"
	"unicode"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// Access says who may call a route. With none, only the owner and the tokens that have no scope may.
type Access int

const (
	// OwnerOnly is refused to every token. With it one could outlast its removal, or reach the host.
	OwnerOnly Access = 1 << iota
	// ForTenants shows and reaches nothing of the host.
	ForTenants
	// Reads runs no command, wakes no workspace and changes nothing.
	Reads
	// OnWorkspace concerns only the workspace in its path. It implies ForTenants.
	OnWorkspace
	// Filters has a handler that keeps a held token to its workspaces. It implies ForTenants.
	Filters
)

// Check refuses a route that p may never call.
func (a Access) Check(p Principal) error {
	switch {
	case p.Token != "" && a&OwnerOnly != 0:
		return p.Forbidden("use this route")
	case p.Token != "" && p.Tenant != "" && a&(ForTenants|OnWorkspace|Filters) == 0:
		return p.Forbidden("use this route, which concerns the host")
	case p.ReadOnly && a&Reads == 0:
		return problem.New(problem.Forbidden, "the token %s is read-only: it runs no command, wakes no workspace and changes nothing", p.Token).Next("use a token that was made without --read-only")
	case p.Held() && a&(OnWorkspace|Filters) == 0:
		return p.Beyond("use this route")
	}
	return nil
}

// Forbidden refuses what only the owner may do.
func (p Principal) Forbidden(what string) error {
	if p.Tenant != "" {
		return problem.New(problem.Forbidden, "a tenant may not %s", what).Next("ask the operator")
	}
	return problem.New(problem.Forbidden, "a token may not %s", what).Next("do it on the host, or through SBX_HOST=ssh://USER@HOST")
}

// Beyond refuses a held token what concerns more than its workspaces.
func (p Principal) Beyond(what string) error {
	hold := "the label " + p.Label
	if p.Workspace != "" {
		hold = "the workspace " + p.Workspace
	}
	return problem.New(problem.Forbidden, "the token %s is held to %s, and may not %s", p.Token, hold, what).Next("use a token that was made without --workspace and --label")
}

// Held reports whether p has only some of its tenant's workspaces.
func (p Principal) Held() bool { return p.Workspace != "" || p.Label != "" }

// Covers reports whether p has a workspace, or what was taken or kept of it.
func (p Principal) Covers(workspace string, labels map[string]string) bool {
	key, want, _ := strings.Cut(p.Label, "=")
	value, labelled := labels[key]
	return (p.Workspace == "" || p.Workspace == workspace) && (p.Label == "" || labelled && value == want)
}

// ActAs gives p as the tenant that a request asks for, if it does. Only someone with no scope may choose.
func (p Principal) ActAs(h http.Header) (Principal, error) {
	switch name := h.Get(sessionproto.TenantHeader); {
	case name == "" || name == p.Tenant:
		return p, nil
	case p.Scope != api.Scope{}:
		return p, problem.New(problem.Forbidden, "the token %s may not act as the tenant %.80q", p.Token, name).Next("unset SBX_TENANT")
	default:
		p.Tenant = name
		return p, names.CheckTenant(name)
	}
}

// CheckScope refuses a scope that no workspace could ever be in.
func CheckScope(s api.Scope) error {
	if err := names.CheckTenant(s.Tenant); err != nil && s.Tenant != "" {
		return err
	}
	if err := names.CheckWorkspace(s.Workspace); err != nil && s.Workspace != "" {
		return err
	}
	key, _, paired := strings.Cut(s.Label, "=")
	if s.Label != "" && (!paired || key == "" || strings.Contains(key, " ") || len(s.Label) > 1024 || strings.ContainsFunc(s.Label, unicode.IsControl)) {
		return problem.New(problem.Invalid, "%.140q is not a label", s.Label).Next("write KEY=VALUE on one line, with no spaces in KEY")
	}
	return nil
}
