package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// A sandbox's timeout is its workspace's TTL. While it is paused, the TTL is its retention.

const (
	usualTimeout = 300
	maxSeconds   = int64(units.MaxDuration / time.Second)

	minRetention, maxRetention = 3600, 100 * 365 * 24 * 3600
)

// timeoutOf gives seconds. The shortest TTL stands in for 0, which is "now" here and "never" there.
func timeoutOf(asked *int64) (int64, error) {
	switch {
	case asked == nil:
		return usualTimeout, nil
	case *asked < 0 || *asked > maxSeconds:
		return 0, invalid("a timeout cannot be %d seconds", *asked).Next("choose from 0 to %d", maxSeconds)
	}
	return max(*asked, 1), nil
}

func checkRetention(seconds *int64) error {
	if seconds != nil && (*seconds < minRetention || *seconds > maxRetention) {
		return invalid("a paused sandbox cannot be kept for %d seconds", *seconds).Next("choose from %d to %d", minRetention, int64(maxRetention))
	}
	return nil
}

func expiry(seconds int64, action string) api.TimersRequest {
	return api.TimersRequest{Timers: api.Timers{TTLMS: new(seconds * 1000), OnExpire: action}}
}

// retention is the TTL of a sandbox that has been paused since then.
func (r record) retention(since time.Time) api.TimersRequest {
	if r.Retention == nil || *r.Retention > maxSeconds {
		return expiry(0, api.ExpirePause)
	}
	return expiry(max(*r.Retention-int64(time.Since(since).Seconds()), 1), api.ExpireDiscard)
}

func (s *Server) kill(c *call) error {
	box, err := s.find(c.ctx, c.PathValue("id"))
	if err != nil {
		return err
	}
	// It goes on without the client.
	if err := s.discard(s.ctx, box.workspace); err != nil {
		return err
	}
	return c.reply(http.StatusNoContent, nil)
}

func (s *Server) discard(ctx context.Context, w api.Workspace) error {
	if err := s.Client.Remove(ctx, w.Name, api.RemoveRequest{Force: true}); err != nil && !failedWith(err, problem.NotFound) {
		return err
	}
	s.forget(s.idOf(w))
	return nil
}

func (s *Server) forget(id string) {
	s.samples.Delete(id)
	_ = s.sandboxes.remove(id) // without its workspace it opens nothing, and a sweep tries again
}

func (s *Server) setTimeout(c *call) error {
	var asked struct{ Timeout *int64 }
	if err := c.decode(&asked); err != nil {
		return err
	}
	timeout, err := timeoutOf(asked.Timeout)
	if err != nil {
		return err
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) error {
		if !box.running() {
			return problem.New(problem.NotFound, "the sandbox %s is paused, so it has no timeout", box.ID).Next("connect to it with a timeout")
		}
		if _, err := s.Client.SetTimers(c.ctx, box.Name, expiry(timeout, box.OnTimeout)); err != nil {
			return err
		}
		return c.reply(http.StatusNoContent, nil)
	})
}

func (s *Server) setRetention(c *call) error {
	var asked struct{ PausedRetentionSeconds *int64 }
	if err := c.decode(&asked); err != nil {
		return err
	}
	if err := checkRetention(asked.PausedRetentionSeconds); err != nil {
		return err
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) error {
		box.Retention = asked.PausedRetentionSeconds
		if err := s.sandboxes.put(box.ID, box.record); err != nil {
			return err
		}
		if box.workspace.Held && !box.due() {
			if _, err := s.Client.SetTimers(s.ctx, box.Name, box.retention(box.pausedAt())); err != nil {
				return err
			}
		}
		return c.reply(http.StatusNoContent, nil)
	})
}

// pause, once begun, goes on without the client, so that it is never left half way.
func (s *Server) pause(c *call) error {
	var asked struct {
		Memory              *bool
		RequireHealthyGuest bool
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) error {
		if !box.running() {
			return problem.New(problem.Conflict, "the sandbox %s is already paused", box.ID)
		}
		var err error
		if asked.RequireHealthyGuest {
			_, err = s.Client.Ports(c.ctx, box.Name) // which its agent answers
		}
		if err == nil {
			err = s.putToSleep(s.ctx, box, asked.Memory == nil || *asked.Memory)
		}
		if failedWith(err, problem.Conflict) {
			return statusError{http.StatusInternalServerError, err} // or the SDK would take it for paused
		} else if err != nil {
			return err
		}
		return c.reply(http.StatusNoContent, nil)
	})
}

// putToSleep has a TTL that pauses in between, so that a crash at any step neither loses the sandbox nor leaves it running.
func (s *Server) putToSleep(ctx context.Context, box sandbox, memory bool) error {
	onExpiry := func(action string) error {
		_, err := s.Client.SetTimers(ctx, box.Name, api.TimersRequest{Timers: api.Timers{OnExpire: action}})
		return err
	}
	box.PausedAt = time.Now().UTC()
	err := cmp.Or(s.sandboxes.put(box.ID, box.record), onExpiry(api.ExpirePause))
	if err == nil && !memory {
		_, err = s.Client.Stop(ctx, box.Name)
	}
	if err == nil {
		_, err = s.Client.Hold(ctx, box.Name)
	}
	if err != nil {
		_ = onExpiry(box.OnTimeout) // failing that, it is paused at its timeout
		return err
	}
	_, err = s.Client.SetTimers(ctx, box.Name, box.retention(box.PausedAt))
	return err
}

func (s *Server) connect(c *call) error {
	var asked struct {
		Timeout *int64
		Memory  *bool
		size
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	timeout, err := timeoutOf(asked.Timeout)
	if err != nil {
		return err
	}
	reboot := asked.Memory != nil && !*asked.Memory
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) (err error) {
		w := box.workspace
		resized := cmp.Or(asked.CPUCount, w.CPUs) != w.CPUs || cmp.Or(asked.memoryBytes(), w.MemoryBytes) != w.MemoryBytes
		if resized && (box.running() || !reboot && w.State != api.Stopped) {
			return invalid("a sandbox gets another size only as it boots").Next("pause it, and connect with a reboot")
		}
		if box.running() {
			// A connect never shortens a timeout.
			if w.ExpiresAt != nil && time.Until(*w.ExpiresAt) < time.Duration(timeout)*time.Second {
				if box.workspace, err = s.Client.SetTimers(c.ctx, box.Name, expiry(timeout, box.OnTimeout)); err != nil {
					return err
				}
			}
			return c.reply(http.StatusOK, s.access(box))
		}
		if resized {
			_, err = s.Client.Resize(c.ctx, box.Name, api.Size{CPUs: asked.CPUCount, MemoryBytes: asked.memoryBytes()})
		}
		if err == nil && reboot {
			_, err = s.Client.Stop(s.ctx, box.Name)
		}
		if err == nil {
			box, err = s.wake(s.ctx, box, timeout)
		}
		if err != nil {
			return err
		}
		return c.reply(http.StatusCreated, s.access(box))
	})
}

// wake is the reverse of putToSleep, with the same care.
func (s *Server) wake(ctx context.Context, box sandbox, timeout int64) (_ sandbox, err error) {
	if _, err := s.Client.SetTimers(ctx, box.Name, expiry(max(timeout, usualTimeout), api.ExpirePause)); err != nil {
		return box, err
	}
	if _, err := s.Client.Start(ctx, box.Name); err != nil {
		_, undone := s.Client.SetTimers(ctx, box.Name, box.retention(time.Now()))
		return box, errors.Join(err, undone)
	}
	box.workspace, err = s.Client.SetTimers(ctx, box.Name, expiry(timeout, box.OnTimeout))
	return box, err
}
