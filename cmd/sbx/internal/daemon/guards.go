package daemon

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"sbx/cmd/sbx/internal/principal"
	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// create keeps a token to workspaces: the host's files, ports and commands are its owner's alone.
func (d *daemon) create(ctx context.Context, _ string, req api.CreateRequest) (api.Workspace, error) {
	who := principal.Of(ctx)
	if err := d.checkHostPorts(who, req.Egress.HostPorts); err != nil {
		return api.Workspace{}, err
	}
	if who.Token == "" {
		return d.workspaces.Create(ctx, req)
	}
	switch {
	case slices.ContainsFunc(req.Compose.Files, filepath.IsAbs):
		return api.Workspace{}, who.Forbidden("name a path on the host")
	case req.Trust:
		return api.Workspace{}, who.Forbidden("trust a repository")
	}
	if err := d.holdCreate(who, &req); err != nil {
		return api.Workspace{}, err
	}
	req.Git.More = slices.Clone(req.Git.More)
	repos := []*string{&req.Repo}
	for i := range req.Git.More {
		repos = append(repos, &req.Git.More[i].Repo)
	}
	// The uploads stay as they were vetted until the create is over.
	ctx, release := context.WithCancel(ctx)
	defer release()
	for _, repo := range repos {
		if !gitsync.IsOnHost(*repo) {
			continue
		}
		if err := d.useUpload(ctx, repo, vetRepository); err != nil {
			return api.Workspace{}, err
		}
	}
	if filepath.IsAbs(req.Image) {
		if err := d.useUpload(ctx, &req.Image, vetImage); err != nil {
			return api.Workspace{}, err
		}
	}
	return d.workspaces.Create(ctx, req)
}

func (d *daemon) build(ctx context.Context, _ string, req api.BuildRequest) (api.Template, error) {
	ctx, release := context.WithCancel(ctx)
	defer release()
	if principal.Of(ctx).Token != "" && req.Context != "" {
		if err := d.useUpload(ctx, &req.Context, vetContext); err != nil {
			return api.Template{}, err
		}
	}
	return d.workspaces.BuildTemplate(ctx, req)
}

func (d *daemon) changeEgress(ctx context.Context, name string, change api.EgressChange) (api.EgressReport, error) {
	who := principal.Of(ctx)
	if err := cmp.Or(d.checkHostPorts(who, change.HostPorts), holdSecrets(who, change.Secrets)); err != nil {
		return api.EgressReport{}, err
	}
	return d.workspaces.ChangeEgress(ctx, name, change)
}

// checkHostPorts holds the operator to a tenant's ports too, since its guests would reach no others.
func (d *daemon) checkHostPorts(who principal.Principal, ports []uint16) error {
	switch {
	case len(ports) == 0 || d.tenant == "" && who.Token == "":
		return nil
	case d.tenant == "":
		return who.Forbidden("open a port of the host")
	}
	q, err := quota.Read(d.home)
	if at := slices.IndexFunc(ports, func(port uint16) bool { return !slices.Contains(q.Egress.HostPorts, port) }); err == nil && at >= 0 {
		return problem.New(problem.Forbidden, "the tenant %s may not open port %d of the host", d.tenant, ports[at]).
			Next("the operator can allow that with `sbx tenant set %s --host-port %d`", d.tenant, ports[at])
	}
	return err
}
