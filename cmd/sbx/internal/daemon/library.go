package daemon

import (
	"context"
	"time"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// libraryRoutes are how a cluster's routers have a node share its snapshots and built templates.
func (d *daemon) libraryRoutes() []handler {
	m := d.workspaces
	change := func(do func(context.Context, api.LibraryRequest) error) handler {
		return exchange(d, func(c *call, req api.LibraryRequest) (none, error) { return none{}, do(c.ctx, req) })
	}
	return []handler{
		exchange(d, func(c *call, req api.LibraryRequest) (api.Library, error) { return m.Library(c.ctx, req) }).
			as("POST /v1/library/list", "listLibrary", "List the snapshots and templates that a cluster keeps in its store", ownerOnly),
		change(d.sendToLibrary).as("POST /v1/library/send", "sendToLibrary", "Keep a snapshot or a template there", ownerOnly),
		change(func(ctx context.Context, req api.LibraryRequest) error { return m.FetchFromLibrary(ctx, req) }).
			as("POST /v1/library/fetch", "fetchFromLibrary", "Copy one from there to this host", ownerOnly),
		change(func(ctx context.Context, req api.LibraryRequest) error { return m.RemoveFromLibrary(ctx, req) }).
			as("POST /v1/library/remove", "removeFromLibrary", "Delete one there", ownerOnly),
	}
}

func (d *daemon) sendToLibrary(ctx context.Context, req api.LibraryRequest) error {
	if !req.Later {
		return d.workspaces.SendToLibrary(ctx, req)
	}
	go func() {
		defer d.holdUpgrade()()
		for wait := time.Second; ; wait = min(2*wait, time.Minute) {
			err := d.workspaces.SendToLibrary(d.quitting, req)
			if !problem.Is(err, problem.Unavailable) && !problem.Is(err, problem.Timeout) {
				if err != nil {
					d.log.Warn("not kept in the store", "kind", req.Kind, "name", req.Name, "error", err)
				}
				return
			}
			select {
			case <-d.quitting.Done():
				return
			case <-time.After(wait):
			}
		}
	}()
	return nil
}
