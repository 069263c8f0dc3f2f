package daemon

import (
	"context"
	"path/filepath"
	"slices"

	"sbx/cmd/sbx/internal/principal"
	"sbx/gitsync"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// create keeps a token to workspaces: the host's files, ports and commands are its owner's alone.
func (d *daemon) create(ctx context.Context, _ string, req api.CreateRequest) (api.Workspace, error) {
	who := principal.Of(ctx)
	if who.Token == "" {
		return d.workspaces.Create(ctx, req)
	}
	switch {
	case slices.ContainsFunc(req.Compose.Files, filepath.IsAbs):
		return api.Workspace{}, who.Forbidden("name a path on the host")
	case req.Trust || !d.opensPorts(req.Egress.HostPorts):
		return api.Workspace{}, who.Forbidden("trust a repository or open a port of the host")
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
	if who.Token != "" && !d.opensPorts(change.HostPorts) {
		return api.EgressReport{}, who.Forbidden("open a port of the host")
	}
	if err := holdSecrets(who, change.Secrets); err != nil {
		return api.EgressReport{}, err
	}
	return d.workspaces.ChangeEgress(ctx, name, change)
}

// opensPorts reports whether the operator has opened all these ports of the host to this daemon's tenant.
func (d *daemon) opensPorts(ports []uint16) bool {
	if len(ports) == 0 || d.tenant == "" {
		return len(ports) == 0
	}
	q, err := quota.Read(d.home)
	return err == nil && !slices.ContainsFunc(ports, func(port uint16) bool { return !slices.Contains(q.Egress.HostPorts, port) })
}
