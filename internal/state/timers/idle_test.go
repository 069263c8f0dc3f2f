package timers

import (
	"flag"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The same cases at every run, unless the command line gives another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func epoch() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// A load is the CPU time and the bytes that a guest has used after some time.
type load func(time.Duration) (time.Duration, uint64)

// every is a guest that does the same piece of work once a period.
func every(period, cpu time.Duration, bytes uint64) load {
	return func(t time.Duration) (time.Duration, uint64) { return t / period * cpu, uint64(t/period) * bytes }
}

// A bench drives a judge as the supervisor does, on a fake clock.
type bench struct {
	*Judge
	now      Moment
	guest    load
	watched  bool
	readings int
}

func newBench(limit time.Duration, emulated bool, guest load) *bench {
	now := Moment{Wall: epoch()}
	return &bench{Judge: NewJudge(limit, emulated, now, 0), now: now, guest: guest}
}

// run reports whether the guest is paused within d.
func (b *bench) run(d time.Duration) bool {
	for end := b.now.Awake + d; b.now.Awake < end; {
		b.now = Moment{b.now.Wall.Add(b.Step()), b.now.Awake + b.Step()}
		cpu, bytes := b.guest(b.now.Awake)
		if b.Observe(b.now, bytes); b.WantsCPU(b.now) || b.watched {
			b.readings++
			b.CPU(b.now, cpu)
		}
		if b.Idle(b.now) {
			return true
		}
	}
	return false
}

func TestWhatSleepsWithinADay(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, c := range map[string]struct {
		guest            load
		emulated, sleeps bool
	}{
		"nothing":                           {every(s, 0, 0), false, true},
		"a server that polls over TLS":      {every(time.Minute, 50*ms, 8000), false, true},
		"a heartbeat":                       {every(30*s, ms, 100), false, true},
		"a file watcher":                    {every(s, 20*ms, 0), false, true},
		"an emulated file watcher":          {every(s, 100*ms, 0), true, true},
		"a build":                           {every(s, s, 0), false, false},
		"an emulated build":                 {every(s, s, 0), true, false},
		"tests now and then":                {every(20*time.Minute, 10*s, 0), false, false},
		"an agent that waits for its model": {every(10*time.Minute, 30*ms, 40_000), false, false},
		"a slow stream":                     {every(8*s, 0, 40), false, false},
		"a counter that dips":               {every(time.Minute, -30*ms, 0), false, true},
	} {
		b := newBench(30*time.Minute, c.emulated, c.guest)
		if slept := b.run(24 * time.Hour); slept != c.sleeps || slept && b.now.Awake != 30*time.Minute {
			t.Errorf("%s: slept is %v after %s", name, slept, b.now.Awake)
		}
	}
}

func TestAnIdleGuestIsSeldomWoken(t *testing.T) {
	b := newBench(30*time.Minute, false, every(time.Second, 0, 0))
	if b.run(time.Hour); b.readings > 31 {
		t.Errorf("%d readings in half an hour", b.readings)
	}
	if b = newBench(0, false, b.guest); b.run(24*time.Hour) || b.readings > 0 {
		t.Errorf("with no limit: paused after %s, with %d readings", b.now.Awake, b.readings)
	}
}

func TestClockJumps(t *testing.T) {
	quiet, working := every(time.Second, 0, 0), every(time.Second, time.Second, 0)
	for name, c := range map[string]struct {
		guest load
		jump  time.Duration
		want  time.Duration // from the jump to the pause, or 0 for none
	}{
		"a night's suspend of an idle guest": {quiet, 8 * time.Hour, 2 * time.Minute},
		"a night's suspend of a build":       {working, 8 * time.Hour, 0},
		"a short suspend":                    {quiet, 5 * time.Minute, 15 * time.Minute},
		"a clock set back":                   {quiet, -48 * time.Hour, 20 * time.Minute},
	} {
		b := newBench(30*time.Minute, false, c.guest)
		b.run(10 * time.Minute)
		b.now.Wall = b.now.Wall.Add(c.jump)
		slept := b.run(2 * time.Hour)
		if got := b.now.Awake - 10*time.Minute; slept != (c.want != 0) || slept && (got-c.want).Abs() > Heartbeat {
			t.Errorf("%s: slept is %v after %s, want %s", name, slept, got, c.want)
		}
	}
}

func TestAGuestThatDoesNotAnswerStaysAwake(t *testing.T) {
	j := NewJudge(time.Minute, false, Moment{Wall: epoch()}, 0)
	now := Moment{epoch().Add(time.Hour), time.Hour}
	j.Observe(now, 0)
	if j.NoCPU(now); j.Idle(now) || !j.ActiveAt().Equal(now.Wall) {
		t.Errorf("idle is %v, active at %s", j.Idle(now), j.ActiveAt())
	}
}

// Whatever a guest does, it gets a full period after its last session, it
// sleeps once it has gone quiet, and being watched changes nothing.
func TestIdleProperties(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seconds := func(name string, most int) time.Duration {
			return time.Duration(rapid.IntRange(1, most).Draw(t, name)) * time.Second
		}
		limit, quietAt, session := seconds("limit", 3600), seconds("quiet", 3600), seconds("session", 3600)
		work := every(seconds("period", 120), time.Duration(rapid.IntRange(0, 9000).Draw(t, "cpu"))*time.Millisecond, rapid.Uint64Range(0, 50_000).Draw(t, "bytes"))
		emulated := rapid.Bool().Draw(t, "emulated")
		var pausedAt []time.Duration
		for _, watched := range []bool{false, true} {
			b := newBench(limit, emulated, func(at time.Duration) (time.Duration, uint64) { return work(min(at, quietAt)) })
			b.watched = watched
			b.Touch(epoch().Add(session))
			if latest := max(quietAt, session) + limit + b.window() + 3*b.Step(); !b.run(latest) {
				t.Fatalf("awake after %s", latest)
			}
			if b.now.Awake < session+limit {
				t.Fatalf("paused after %s", b.now.Awake)
			}
			pausedAt = append(pausedAt, b.now.Awake)
		}
		if pausedAt[0] != pausedAt[1] {
			t.Fatalf("paused after %s, but after %s when watched", pausedAt[0], pausedAt[1])
		}
	})
}
