package e2b

import (
	"context"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// A preparation is the first build of a built-in template. It outlives the create that
// set it off, which an SDK gives up after a minute, so that a later one finds it done.
type preparation struct {
	done chan struct{}
	err  error
}

// Prepare builds the template of a plain sandbox, unless that has been done, and reports its progress to ctx.
func (s *Server) Prepare(ctx context.Context) error {
	return s.buildIfMissing(ctx, s.Client.WithProgress(func(p api.Progress) { progress.Report(ctx, progress.Event(p)) }), baseTemplate)
}

func (s *Server) prepare(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	found, begun := s.prepared.LoadOrStore(name, &preparation{done: make(chan struct{})})
	p := found.(*preparation)
	if !begun {
		s.background.Go(func() {
			defer s.Busy()()
			defer close(p.done)
			if p.err = s.buildIfMissing(s.ctx, s.Client, name); p.err != nil {
				s.prepared.Delete(name)
			}
		})
	}
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Server) buildIfMissing(ctx context.Context, c *client.Client, name string) error {
	t, err := s.ownTemplate(ctx, name)
	if err != nil || t.ID != "" {
		return err
	}
	_, err = s.try(ctx, c, build{Template: name})
	return err
}

// try makes a workspace from a build and removes it, so that the next is restored at once.
func (s *Server) try(ctx context.Context, c *client.Client, b build) (api.Workspace, error) {
	w, end, err := s.throwaway(ctx, c, s.requestFor(b, size{}), "trial")
	if err != nil {
		return w, err
	}
	return w, end()
}

// throwaway makes a workspace that goes with ctx or with this daemon, if end has not removed it before.
func (s *Server) throwaway(ctx context.Context, c *client.Client, req api.CreateRequest, purpose string) (w api.Workspace, end func() error, err error) {
	held, drop := context.WithCancel(ctx)
	req.Name, req.IdleMS = s.site.name(purpose+"-"+randomHex(5)), new(int64(0))
	if req.Lease, err = c.Lease(held); err == nil {
		w, err = c.Create(held, req)
	}
	if err != nil {
		drop()
		return w, nil, err
	}
	return w, func() error {
		defer drop()
		if err := c.Remove(ctx, w.Name, api.RemoveRequest{Force: true}); !failedWith(err, problem.NotFound) {
			return err
		}
		return nil
	}, nil
}
