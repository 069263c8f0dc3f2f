package supervisor

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/timers"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// A watched guest is measured every watchStep, and down to every quietStep while it does nothing.
	watchStep = 2 * time.Second
	quietStep = 20 * time.Second
	// quietPercent is the most CPU that counts as nothing there.
	quietPercent = 2
	// settleTime keeps the first reading out of the way of the first command.
	settleTime = 250 * time.Millisecond
	maxPorts   = 64
)

// A timekeeper pauses an idle guest, and sees to it that its TTL fires. It
// belongs to one goroutine, which leaves all waiting for the guest to others.
type timekeeper struct {
	*supervisor
	began    time.Time
	settings timers.Settings
	judge    *timers.Judge
	usedAt   time.Time // the last use that the judge was told of
	expiry   expiry
	// summonedAt is when it last looked for a daemon on behalf of the checkpoints.
	summonedAt time.Time

	status, published timers.Status
	// results carries the ends of background jobs, to be run here.
	results   chan func()
	measuring bool
	askedAt   time.Duration
	stirredAt time.Time // the last sign of life, or of nobody watching
	traffic   uint64
	last      reading
}

type reading struct {
	at  timers.Moment
	cpu time.Duration
}

// keepTimers runs until the machine ends.
func (s *supervisor) keepTimers() {
	k := &timekeeper{supervisor: s, began: time.Now(), results: make(chan func())}
	for s.ending.Err() == nil {
		select {
		case <-time.After(k.step()):
		case <-s.usage.changed:
		case finish := <-k.results:
			finish()
		case <-s.ending.Done():
		}
	}
}

func (k *timekeeper) now() timers.Moment {
	now := time.Now()
	return timers.Moment{Wall: now.UTC(), Awake: now.Sub(k.began)}
}

// background runs job aside, and then what it returns in the timekeeper's goroutine.
func (k *timekeeper) background(job func() func()) {
	go func() {
		select {
		case k.results <- job():
		case <-k.ending.Done():
		}
	}()
}

// step does what is due, and says how long to sleep.
func (k *timekeeper) step() time.Duration {
	use := k.usage.read()
	now, traffic := k.now(), k.network.Traffic()
	// A record that cannot be read has no timers, as `sbx info` says.
	settings, _ := timers.Read(k.Dir)
	if k.judge == nil || k.idleChanged(settings) {
		k.judge = timers.NewJudge(settings.Idle, strings.HasPrefix(k.Runtime.Isolation, "emulated"), now, traffic)
	}
	k.settings = settings
	k.judge.Observe(now, traffic)
	if use.sessions > 0 {
		k.judge.Touch(now.Wall)
	} else if !use.usedAt.Equal(k.usedAt) {
		k.judge.Touch(use.usedAt.UTC())
	}
	watched := time.Since(use.watchedAt) < supervisorapi.WatchLease
	if !watched || use.sessions > 0 || !use.usedAt.Equal(k.usedAt) || traffic != k.traffic {
		k.stirredAt = now.Wall
	}
	k.usedAt, k.traffic = use.usedAt, traffic
	if settings == (timers.Settings{}) && !watched {
		return timers.Heartbeat
	}
	k.publish(use.sessions)
	if k.judge.Idle(now) {
		k.pauseIdle(use)
		return 0
	}
	sleep := min(k.judge.Step(), k.stepExpiry(now.Wall, use.sessions), k.stepCheckpoints())
	if left := k.judge.ActiveAt().Add(settings.Idle).Sub(now.Wall); settings.Idle > 0 && left > 0 {
		sleep = min(sleep, left)
	}
	// The first figure for the CPU takes two readings, which a watcher should not wait long for.
	interval := min(max(now.Wall.Sub(k.stirredAt)/2, watchStep), quietStep)
	if k.status.MeasuredAt == nil {
		interval = settleTime
	}
	wait := k.askedAt + interval - now.Awake
	switch {
	case k.measuring:
	case now.Awake >= settleTime && k.judge.WantsCPU(now), watched && wait <= 0:
		k.measure(now, watched)
	case watched:
		sleep = min(sleep, wait)
	}
	return sleep
}

func (k *timekeeper) idleChanged(settings timers.Settings) bool {
	return settings.Idle != k.settings.Idle || !settings.IdleSetAt.Equal(k.settings.IdleSetAt)
}

func (k *timekeeper) publish(sessions int) {
	k.status.Sessions = sessions
	// With a session open nobody reads the time, so it is not worth a write.
	if sessions == 0 {
		k.status.ActiveAt = k.judge.ActiveAt()
	}
	if !reflect.DeepEqual(k.status, k.published) && k.ending.Err() == nil && k.status.Write(k.Dir) == nil {
		k.published = k.status
	}
}

func (k *timekeeper) measure(now timers.Moment, watched bool) {
	k.measuring, k.askedAt = true, now.Awake
	k.background(func() func() {
		ctx, cancel := timeouts.Within(k.ending, answerLimit)
		defer cancel()
		stats, err := k.guestStats(ctx)
		if err == nil && watched {
			k.publishWorkload(ctx)
		}
		return func() {
			k.measuring = false
			if err != nil {
				k.judge.NoCPU(k.now())
				k.status.Activity = api.Activity{}
				return
			}
			k.measured(k.now(), stats)
		}
	})
}

// measured bounds the figures, which are the guest's word.
func (k *timekeeper) measured(now timers.Moment, stats agentproto.Stats) {
	k.judge.CPU(now, stats.CPU)
	before := k.last
	k.last = reading{now, stats.CPU}
	if before.at.Awake == 0 {
		return
	}
	cores := (stats.CPU.Seconds() - before.cpu.Seconds()) / max(now.Awake-before.at.Awake, time.Millisecond).Seconds()
	var ports []uint16
	for _, p := range stats.Ports {
		ports = append(ports, p.Port)
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	k.status.Activity = api.Activity{
		MeasuredAt:  &now.Wall,
		CPUPercent:  int(min(max(cores, 0), float64(k.record.Shape.CPUs))*100 + 0.5),
		MemoryBytes: min(max(stats.MemoryBytes, 0), k.record.Shape.MemoryBytes),
		Ports:       ports[:min(len(ports), maxPorts)],
	}
	if k.status.CPUPercent > quietPercent {
		k.stirredAt = now.Wall
	}
}

// pauseIdle gives way to any use since judged. A session that comes later
// still waits for machineLock, sees the supervisor go, and wakes the workspace.
func (k *timekeeper) pauseIdle(judged usageState) {
	if !k.settings.ExpiresAt.IsZero() {
		// From here on only a daemon can fire the TTL. If none starts, the next command's does.
		_ = k.summonDaemon()
	}
	k.operate(k.ending, func(context.Context) error {
		if settings, _ := timers.Read(k.Dir); k.idleChanged(settings) || !k.usage.read().usedAt.Equal(judged.usedAt) {
			return nil
		}
		if err := cmp.Or(k.checkHealth(), k.checkRoomToPause()); err != nil {
			return err
		}
		k.log.Info("pausing, having been idle for " + units.FormatDuration(k.settings.Idle))
		if err := fault.At("idle-pause"); err != nil {
			return err
		}
		return k.pause(context.Background())
	}, func(err error) {
		if err != nil {
			k.log.Error("could not pause; trying again after another idle period", "error", err)
			k.usage.touch()
		}
	})
}
