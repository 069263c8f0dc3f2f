package router

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/placement"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// maxTries is how many nodes are offered one workspace.
const maxTries = 5

// A site is what narrows the choice of a node.
type site struct {
	placement.Want
	// node is the only one that will do, because of why.
	node, why string
	// only, if it is not nil, has the nodes that can get what the workspace starts from.
	only []string
	// bring puts that on a node that is not in Has.
	bring func(ctx context.Context, node string) error
}

// pin demands a node.
func (s *site) pin(node, why string) error {
	if s.node != "" && s.node != node {
		return problem.New(problem.Conflict, "%s is on the node %s, and %s on %s", s.why, s.node, why, node).Next("a workspace can have only what is on one node")
	}
	s.node, s.why = node, why
	return nil
}

func noNode() error {
	return problem.New(problem.Unavailable, "no node takes new work").Next("`sbx node ls` shows whether they are silent or draining")
}

func (r *Router) choose(s *site) (node string, _ error) {
	if s.node != "" {
		return s.node, nil
	}
	nodes := r.Nodes()
	if s.only != nil {
		nodes = slices.DeleteFunc(nodes, func(n cluster.Node) bool { return !slices.Contains(s.only, n.Name) })
	}
	if n, found := r.placer.Choose(nodes, s.Want); found {
		return n.Name, nil
	}
	if s.only != nil {
		return "", problem.New(problem.Unavailable, "what it starts from is only on %s, which takes no new work", nodeList(s.only)).Next("`sbx node ls` shows why")
	}
	return "", noNode()
}

// place makes a call on a node that it chooses, and on another if that one has no room or cannot be reached.
func place[Result any](ctx context.Context, r *Router, s *site, send func(node string) (Result, error)) (result Result, err error) {
	var noRoom error
	for range maxTries {
		node, none := r.choose(s)
		if none != nil {
			return result, cmp.Or(noRoom, err, none)
		}
		result, err = send(node)
		// The first call with this idempotency key went there.
		if first, ok := errors.AsType[misdirected](err); ok && first.node != "" {
			s.node, s.bring = first.node, nil
			continue
		}
		if problem.Is(err, problem.NoRoom) {
			r.placer.Refused(node)
			noRoom = cmp.Or(noRoom, err)
		} else if !isSilent(err) && !errors.As(err, new(misdirected)) {
			return result, err
		}
		if s.Not = append(s.Not, node); s.node != "" || ctx.Err() != nil {
			break
		}
	}
	return result, cmp.Or(noRoom, err)
}

// keyed has all calls with one idempotency key choose alike.
func (c *call) keyed() *site {
	s := new(site)
	if key := c.Header.Get(sessionproto.KeyHeader); key != "" {
		s.Key = c.who.Tenant + "\x00" + c.who.Token + "\x00" + key
	}
	return s
}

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
		if s.bring != nil && !slices.Contains(s.Has, node) {
			if err = s.bring(ctx, node); err != nil {
				return w, err
			}
		}
		if w, err = ask[api.Workspace](ctx, r, node, c.sending(req)); err == nil {
			w.Node = node
			r.placer.Took(node, s.Layers)
		} else if problem.Is(err, problem.NoRoom) {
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
	if node, tagged := r.tagged(cluster.TagOf(req.Name)); tagged && req.Lease != "" && s.node == "" {
		s.node, s.why = node, "the name's tag"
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
	if _, everywhere := r.builtIn.Load(req.Template); err == nil && req.From == "" && req.Template != "" && !everywhere {
		err = r.templates().source(ctx, c.who, s, req.Template)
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
	if node, err = r.choose(s); err == nil && s.bring != nil && !slices.Contains(s.Has, node) {
		err = s.bring(ctx, node)
	}
	return node, err
}
