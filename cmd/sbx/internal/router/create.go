package router

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/names"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

func (r *Router) create(ctx context.Context, c *call, req api.CreateRequest) (api.Workspace, error) {
	s := c.keyed()
	s.MemoryBytes = req.MemoryBytes / 4 // a guest takes only what it touches
	if err := r.siteCreate(ctx, c, &req, s); err != nil {
		return api.Workspace{}, err
	}
	// A lease's desk remembers the keys, and does so through a change of the nodes.
	key, anyName := s.Key, req.Lease != "" && c.Header.Get(sessionproto.AnyNameHeader) != "" && names.CheckWorkspace(req.Name) == nil
	if req.Lease != "" {
		s.Key = ""
	}
	if !anyName {
		release, err := r.siteName(ctx, c.who, req, s)
		if err != nil {
			return api.Workspace{}, err
		}
		defer release()
	}
	var full []string
	return place(ctx, r, s, func(node string) (w api.Workspace, err error) {
		req := req
		if req.Lease != "" {
			if node, err = r.extendLease(ctx, c.who, req.Lease, node, key, full); err != nil {
				return w, err
			}
		}
		if anyName {
			req.Name = names.WithSuffix(req.Name, "-"+cluster.Tag(node))
		}
		if _, tagged := r.tagged(cluster.TagOf(req.Name)); req.Lease != "" && !tagged && names.CheckWorkspace(req.Name) == nil {
			r.note(ctx, c.who, req.Name, node)
		}
		if w, err = ask[api.Workspace](ctx, r, node, c.sending(req)); err == nil {
			w.Node = node
			r.placer.Took(node, s.Layers)
		} else if lacksRoom(err) {
			full = append(full, node)
		}
		return w, err
	})
}

// siteCreate finds what a create needs, and leaves in req the paths that its node knows.
func (r *Router) siteCreate(ctx context.Context, c *call, req *api.CreateRequest, s *site) (err error) {
	paths := []*string{&req.Repo, &req.Image}
	for i := range req.Git.More {
		paths = append(paths, &req.Git.More[i].Repo)
	}
	for i := range req.Compose.Files {
		paths = append(paths, &req.Compose.Files[i])
	}
	for _, path := range paths {
		err = cmp.Or(err, r.pinUpload(s, path))
	}
	for _, mount := range req.Volumes {
		err = cmp.Or(err, r.volumes().pin(ctx, c.who, s, mount.Volume))
	}
	if source := req.From + req.Template + req.Image + req.Repo + strings.Join(req.Tools, ","); source != "" {
		s.Layers = c.who.Tenant + "\x00" + source
	}
	rescue, _, _ := strings.Cut(req.Rescue, "/")
	switch kind, name, _ := strings.Cut(rescue, ":"); {
	case err != nil, rescue == "":
	case kind == "volume" && name != "":
		err = r.volumes().pin(ctx, c.who, s, name)
	case kind == "snapshot" && name != "":
		err = r.snapshots().pin(ctx, c.who, s, name)
	default:
		if node, _ := r.Locate(ctx, c.who, rescue); node != "" {
			err = s.pin(node, rescue)
		}
	}
	if err == nil && req.From == "" {
		err = r.needTemplate(ctx, c.who, s, req.Template)
	}
	if err == nil && req.From != "" {
		err = r.snapshots().source(ctx, c.who, s, req.From)
	}
	return err
}

// placeObject is how the failover loop chooses among nodes.
func (r *Router) placeObject(ctx context.Context, o *cluster.Workspace, nodes []cluster.Node) (node string, err error) {
	s, c := new(site), new(call)
	if c.who.Tenant, _ = o.Names(); o.Applied() {
		ctx = progress.WithUnseen(ctx)
		if err := r.siteCreate(ctx, c, &api.CreateRequest{From: o.Spec.Snapshot, Template: o.Spec.Template, Image: o.Spec.Image, Repo: o.Spec.Repo}, s); err != nil {
			return "", err
		}
	} else {
		s.CPUModel, s.Runtime = o.Status.CPUModel, o.Status.Runtime
	}
	for _, n := range r.cluster.Nodes() {
		if !slices.ContainsFunc(nodes, func(offered cluster.Node) bool { return offered.Name == n.Name }) {
			s.Not = append(s.Not, n.Name)
		}
	}
	if node, err = r.choose(s); err == nil {
		err = s.supply(ctx, node)
	}
	if stuck, ok := errors.AsType[unbrought](err); ok {
		s.only = stuck.nodes
		return r.choose(s)
	}
	return node, err
}
