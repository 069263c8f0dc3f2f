package supervisor

import (
	"context"
	"fmt"
	"os"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/timers"
	"sbx/internal/sys/lock"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// expiry is how far a timekeeper has got with the TTL. The daemon fires it.
type expiry struct {
	warned  time.Time // of the last warning that reached a terminal
	busy    bool
	triedAt time.Time
}

// stepExpiry warns of the expiry or calls for the daemon, and says how long it can sleep.
func (k *timekeeper) stepExpiry(now time.Time, sessions int) time.Duration {
	last, next := k.settings.Warning(now)
	sleep, every := timers.Heartbeat, time.Second
	if !next.IsZero() {
		sleep = min(sleep, next.Sub(now))
	}
	var job func() (warned bool)
	switch {
	case k.settings.Due(now):
		job = func() bool { k.overdue(); return false }
		if now.Sub(k.settings.ExpiresAt) > timers.Heartbeat {
			every = timers.Heartbeat
		}
	case sessions > 0 && !last.IsZero() && !last.Equal(k.expiry.warned):
		// It is tried until a terminal has had it, so one that opens late is warned too.
		text := k.settings.WarningText(k.Name, now)
		job = func() bool { return k.warn(text) }
	default:
		return sleep
	}
	if !k.expiry.busy && time.Since(k.expiry.triedAt) >= every {
		k.expiry.busy, k.expiry.triedAt = true, time.Now()
		k.background(func() func() {
			warned := job()
			return func() {
				if k.expiry.busy = false; warned {
					k.expiry.warned = last
				}
			}
		})
	}
	return min(sleep, every)
}

func (s *supervisor) warn(text string) bool {
	ctx, cancel := timeouts.Within(s.ending, answerLimit)
	defer cancel()
	agent, err := s.agent.connect(ctx, answerLimit)
	if err != nil {
		return false
	}
	terminals, err := agent.Warn(ctx, text)
	return err == nil && terminals > 0
}

// overdue pauses the guest if no daemon can be had. The next that starts does the rest.
func (s *supervisor) overdue() {
	err := s.summonDaemon()
	if err == nil || s.ending.Err() != nil {
		return
	}
	s.log.Error("the TTL has run out and no daemon starts; pausing", "error", err)
	s.operate(context.Background(), s.pause, func(err error) {
		if err != nil {
			s.log.Error("could not pause", "error", err)
		}
	})
}

// summonDaemon starts a daemon unless there is one.
func (s *supervisor) summonDaemon() error {
	if held, err := lock.Held(s.Home.DaemonLock()); held || err != nil || !lock.Linked(s.lock) {
		return err
	}
	// The installed build is preferred to this one, which may be older.
	program, _ := os.Executable()
	if _, err := os.Stat(program); err != nil {
		program = "/proc/self/exe"
	}
	if err := os.Setenv("SBX_CACHE", string(s.Cache)); err != nil {
		return err
	}
	c, err := client.New(client.Options{Home: string(s.Home), Program: program})
	if err != nil {
		return err
	}
	// Unlike other calls, this one does not make a daemon give way to a newer build.
	for _, err = range c.Events(s.ending, api.EventsRequest{}) {
		break
	}
	return err
}

// howToWake is the next step for a session that a pause or a stop has ended.
func (s *supervisor) howToWake() string {
	if s.renamedTo != "" {
		return sessionproto.RenamedHint + s.renamedTo
	}
	if _, err := os.Lstat(string(s.Dir)); err != nil {
		return fmt.Sprintf("it has been removed; `sbx undelete %s` brings it back", s.Name)
	}
	switch settings, _ := timers.Read(s.Dir); {
	case settings.Due(time.Now()) && settings.OnExpire == api.ExpireDelete:
		return fmt.Sprintf("it has expired; `sbx snapshot ls %s` shows the snapshot that is kept of it", s.Name)
	case settings.Due(time.Now()) && settings.OnExpire == api.ExpireDiscard:
		return "it has expired, and is discarded"
	case settings.Due(time.Now()):
		return fmt.Sprintf("it has expired; `sbx resume %s` wakes it", s.Name)
	case settings.Held:
		return fmt.Sprintf("`sbx resume %s` wakes it", s.Name)
	}
	return "connect again to wake it"
}
