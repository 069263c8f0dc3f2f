package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"sbx/internal/proto/agentclient"
	"sbx/internal/state/timers"
	"sbx/pkg/driver"
	"sbx/workspace/internal/supervisorapi"
)

// runID tells this run's counts of changes from those of any other.
var runID = sync.OnceValue(rand.Text)

func (s *supervisor) serveDiskVersion(ctx context.Context, c *supervisorapi.Channel) {
	var version string
	s.operate(ctx, func(ctx context.Context) error {
		m, can := s.machine.(driver.DiskSnapshotter)
		if !can {
			return nil
		}
		defer s.lendLock()()
		// What a guest with no agent has not synced would not be in a snapshot either.
		_ = s.settle(ctx, (*agentclient.Client).Sync)
		return s.health.await(func() error {
			changes, err := m.DiskChanges(ctx)
			if err == nil {
				version = fmt.Sprintf("%s-%d", runID(), changes)
			} else if !errors.Is(err, errors.ErrUnsupported) {
				return err
			}
			return nil
		})
	}, func(err error) {
		c.Finish(err)
		_ = c.Send(version) // fails only if the daemon has gone
	})
}

// stepCheckpoints sees to it that there is a daemon to take them, and says how long it can sleep.
func (k *timekeeper) stepCheckpoints() time.Duration {
	every := k.settings.CheckpointEvery
	if every == 0 {
		return timers.Heartbeat
	}
	// A daemon may have gone at any point of the period, so it is looked for more often than that.
	if every = min(every/2, time.Minute); time.Since(k.summonedAt) >= every {
		k.summonedAt = time.Now()
		go func() {
			if err := k.summonDaemon(); err != nil && k.ending.Err() == nil {
				k.log.Error("no daemon starts, so no checkpoint is taken", "error", err)
			}
		}()
	}
	return every - time.Since(k.summonedAt)
}
