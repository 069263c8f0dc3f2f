package router

import (
	"context"
	"time"

	"sbx/pkg/api"
)

func (r *Router) volumes() shelf[api.Volume] {
	return shelf[api.Volume]{
		r: r, noun: "volume",
		identify: func(v api.Volume) (string, time.Time) { return v.Name, v.CreatedAt },
		order:    byName(func(v api.Volume) string { return v.Name }),
	}
}

// createVolume keeps a tenant's volumes on one node while it can, since a workspace can have only those that are together.
func (r *Router) createVolume(ctx context.Context, c *call, req api.VolumeRequest) (api.Volume, error) {
	inUse, release, err := r.volumes().reserve(ctx, c.who, req.Name)
	if err != nil {
		return api.Volume{}, err
	}
	defer release()
	s := new(site)
	if s.Key = c.who.Tenant + "\x00volumes"; inUse.nodes != nil {
		s.node = inUse.nodes[0] // it can tell a repeat from a clash
	}
	return place(ctx, r, s, func(node string) (api.Volume, error) { return ask[api.Volume](ctx, r, node, c.sending(req)) })
}
